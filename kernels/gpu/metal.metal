// All kernels for Metal 3, each under the name KERNEL_TYPE. The driver compiles this at run time.

#include <metal_stdlib>
using namespace metal;

#pragma METAL fp contract(off)

#define ONLY_PORTABLE_KERNELS
#define CONSTANT(name, value) constant constexpr uint name = value;
#include "kernels/gpu/source/constants.inc"

typedef ulong Address;
typedef float4 Quad;
typedef uint4 Words;
#define FUNCTION inline
#define UNROLL _Pragma("clang loop unroll(full)")

struct Arguments {
  Address addresses[10];
  uint numbers[12];
};

inline uint LoadWord(Address at) { return *reinterpret_cast<device uint*>(at); }
inline Words LoadTwoWords(Address at) {
  uint2 words = *reinterpret_cast<device uint2*>(at);
  return Words(words[0], words[1], 0u, 0u);
}
inline Words LoadWords(Address at) { return *reinterpret_cast<device Words*>(at); }
inline float LoadFloat(Address at) { return *reinterpret_cast<device float*>(at); }
inline Quad LoadQuad(Address at) { return *reinterpret_cast<device Quad*>(at); }
inline void StoreWord(Address at, uint value) { *reinterpret_cast<device uint*>(at) = value; }
inline void StoreWords(Address at, Words value) { *reinterpret_cast<device Words*>(at) = value; }
inline void StoreFloat(Address at, float value) { *reinterpret_cast<device float*>(at) = value; }
inline void StoreQuad(Address at, Quad value) { *reinterpret_cast<device Quad*>(at) = value; }

#define MakeQuad float4
#define Splat float4
#define MakeWords uint4
#define Fma fma
#define Round rint
#define Min min
#define Max max
#define Exp precise::exp
#define Sqrt precise::sqrt
#define FloatOfBits as_type<float>
#define BitsOfFloat as_type<uint>
#define SubgroupSum simd_sum
#define SubgroupMax simd_max
inline void Barrier() { threadgroup_barrier(mem_flags::mem_threadgroup); }
inline Quad Halves(uint first, uint second) { return Quad(as_type<half4>(uint2(first, second))); }
inline uint PackHalves(float first, float second) {
  return as_type<uint>(half2(half(first), half(second)));
}

#define ADDRESS(i) arguments->addresses[i]
#define NUMBER(i) arguments->numbers[i]
#define SHARED shared_quads
#define SHARED_WORDS ((threadgroup Words*)shared_quads)
#define GROUP own_group
#define THREAD own_thread
#define SUBGROUP own_subgroup
#define SUBGROUPS (kThreads / lane_count)
#define LANE own_lane
#define LANES lane_count

template <uint kType>
struct Kernels {
  constant Arguments* arguments;
  threadgroup Quad* shared_quads;
  uint own_group;
  uint own_thread;
  uint own_subgroup;
  uint own_lane;
  uint lane_count;

#include "kernels/gpu/source/kernels.inc"
};

// The host's compiler cannot take this word as both an attribute and an address space.
#ifndef FIRST_SHARED_SLOT
#define FIRST_SHARED_SLOT [[threadgroup(0)]]
#endif

#define ENTRY(name, type, quads)                                                  \
  kernel void name##_##type(constant Arguments* arguments [[buffer(0)]],          \
                            threadgroup Quad* shared_quads FIRST_SHARED_SLOT,     \
                            uint own_group [[threadgroup_position_in_grid]],      \
                            uint own_thread [[thread_index_in_threadgroup]],      \
                            uint own_subgroup [[simdgroup_index_in_threadgroup]], \
                            uint own_lane [[thread_index_in_simdgroup]],          \
                            uint lane_count [[threads_per_simdgroup]]) {          \
    Kernels<type> kernels = {arguments,    shared_quads, own_group, own_thread,   \
                             own_subgroup, own_lane,     lane_count};             \
    if (kernels.Begin()) kernels.name();                                          \
  }
#include "kernels/gpu/source/entries.inc"
