// One kernel as a Vulkan shader. KERNEL names it.

#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#ifdef HAS_FAST_KERNELS
#extension GL_EXT_integer_dot_product : require
#endif

#define CONSTANT(name, value) const uint name = value;
#include "kernels/gpu/source/constants.inc"

layout(local_size_x = kThreads) in;
layout(constant_id = 0) const uint kType = kF32;
layout(constant_id = 1) const uint kSharedQuads = 1u;
layout(constant_id = 2) const bool kIsLavapipe = false;

#define Address uint64_t
#define Quad vec4
#define Words uvec4
#define FUNCTION
#define UNROLL [[unroll]]

layout(push_constant, std430) uniform Arguments {
  Address addresses[10];
  uint numbers[12];
}
arguments;
#define ADDRESS(i) arguments.addresses[i]
#define NUMBER(i) arguments.numbers[i]

// A grid has at most 65,535 workgroups in each direction.
#define GROUP (gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x)
#define THREAD gl_LocalInvocationIndex
#define SUBGROUP gl_SubgroupID
#define SUBGROUPS gl_NumSubgroups
#define LANE gl_SubgroupInvocationID
// Some devices' gl_SubgroupSize is not the size that they run with.
#define LANES (kThreads / gl_NumSubgroups)

shared Quad shared_quads[kSharedQuads];
shared Words shared_words[kSharedQuads];
#define SHARED shared_quads
#define SHARED_WORDS shared_words
#define Barrier barrier
#define SubgroupSum subgroupAdd
#define SubgroupMax subgroupMax

// Device addresses have no maxStorageBufferRange.
layout(buffer_reference, std430, buffer_reference_align = 4) buffer WordAt { uint value; };
layout(buffer_reference, std430, buffer_reference_align = 8) buffer TwoWordsAt { uvec2 value; };
layout(buffer_reference, std430, buffer_reference_align = 16) buffer WordsAt { Words value; };
layout(buffer_reference, std430, buffer_reference_align = 4) buffer FloatAt { float value; };
layout(buffer_reference, std430, buffer_reference_align = 16) buffer QuadAt { Quad value; };

// Lavapipe makes a load whose address all threads share even on a path that none of them takes,
// where the address may be null. It cannot tell that this adds 0, and so masks the load.
Address Masked(Address at) { return kIsLavapipe ? at + Address(THREAD * gl_WorkGroupID.z) : at; }

uint LoadWord(Address at) { return WordAt(Masked(at)).value; }
Words LoadTwoWords(Address at) { return Words(TwoWordsAt(Masked(at)).value, 0u, 0u); }
Words LoadWords(Address at) { return WordsAt(Masked(at)).value; }
float LoadFloat(Address at) { return FloatAt(Masked(at)).value; }
Quad LoadQuad(Address at) { return QuadAt(Masked(at)).value; }
void StoreWord(Address at, uint value) { WordAt(at).value = value; }
void StoreWords(Address at, Words value) { WordsAt(at).value = value; }
void StoreFloat(Address at, float value) { FloatAt(at).value = value; }
void StoreQuad(Address at, Quad value) { QuadAt(at).value = value; }

#define MakeQuad vec4
#define Splat vec4
#define MakeWords uvec4
#define Fma fma
#define Round roundEven
#define Min min
#define Max max
#define Exp exp
#define Sqrt sqrt
#define FloatOfBits uintBitsToFloat
#define BitsOfFloat floatBitsToUint
#define FastDot(a, b, sum) (dotPacked4x8EXT(int(a), int(b)) + (sum))
Quad Halves(uint first, uint second) { return Quad(unpackHalf2x16(first), unpackHalf2x16(second)); }
uint PackHalves(float first, float second) { return packHalf2x16(vec2(first, second)); }

#include "kernels/gpu/source/kernels.inc"

void main() {
  if (Begin()) KERNEL();
}
