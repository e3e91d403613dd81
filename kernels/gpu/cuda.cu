// All kernels for CUDA, each under the name KERNEL_TYPE.

#include <cuda_fp16.h>

#include <string_view>

#ifdef __CUDACC__
#include "kernels/gpu/cuda_instructions.cuh"
#endif

using uint = unsigned int;
using Address = unsigned long long;

#define CONSTANT(name, value) constexpr uint name = value;
#include "kernels/gpu/source/constants.inc"

#define FUNCTION __device__ __forceinline__
#define UNROLL _Pragma("unroll")

struct Arguments {
  Address addresses[10];
  uint numbers[12];
};

template <typename T>
struct alignas(16) Four {
  FUNCTION T& operator[](uint i) { return at[i]; }
  FUNCTION T operator[](uint i) const { return at[i]; }
  T at[4];
};
using Quad = Four<float>;
using Words = Four<uint>;

FUNCTION Quad MakeQuad(float a, float b, float c, float d) { return {{a, b, c, d}}; }
FUNCTION Words MakeWords(uint a, uint b, uint c, uint d) { return {{a, b, c, d}}; }
FUNCTION Quad Splat(float x) { return {{x, x, x, x}}; }
FUNCTION Quad operator+(Quad a, Quad b) {
  return {{a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]}};
}
FUNCTION Quad operator*(Quad a, float b) { return {{a[0] * b, a[1] * b, a[2] * b, a[3] * b}}; }
FUNCTION float Fma(float a, float b, float c) { return fmaf(a, b, c); }
FUNCTION float Round(float x) { return rintf(x); }
FUNCTION uint Min(uint a, uint b) { return a < b ? a : b; }
FUNCTION uint Max(uint a, uint b) { return a > b ? a : b; }
FUNCTION float Min(float a, float b) { return fminf(a, b); }
FUNCTION float Max(float a, float b) { return fmaxf(a, b); }
FUNCTION Quad Max(Quad a, Quad b) {
  return {{Max(a[0], b[0]), Max(a[1], b[1]), Max(a[2], b[2]), Max(a[3], b[3])}};
}
FUNCTION float Exp(float x) { return expf(x); }
FUNCTION float Sqrt(float x) { return sqrtf(x); }
FUNCTION float FloatOfBits(uint bits) { return __uint_as_float(bits); }
FUNCTION uint BitsOfFloat(float x) { return __float_as_uint(x); }

FUNCTION float FromHalf(uint bits) {
  return __half2float(__ushort_as_half(static_cast<unsigned short>(bits)));
}
FUNCTION Quad Halves(uint first, uint second) {
  return {{FromHalf(first), FromHalf(first >> 16), FromHalf(second), FromHalf(second >> 16)}};
}
FUNCTION uint PackHalves(float first, float second) {
  return __half_as_ushort(__float2half_rn(first)) | uint(__half_as_ushort(__float2half_rn(second)))
                                                        << 16;
}

template <int kWords>
FUNCTION Words Load(Address at) {
  Words words = {};
  LoadGlobal<kWords>(at, words.at);
  return words;
}
FUNCTION uint LoadWord(Address at) { return Load<1>(at)[0]; }
FUNCTION Words LoadTwoWords(Address at) { return Load<2>(at); }
FUNCTION Words LoadWords(Address at) { return Load<4>(at); }
FUNCTION float LoadFloat(Address at) { return FloatOfBits(LoadWord(at)); }
FUNCTION Quad LoadQuad(Address at) {
  const Words bits = LoadWords(at);
  return {{FloatOfBits(bits[0]), FloatOfBits(bits[1]), FloatOfBits(bits[2]), FloatOfBits(bits[3])}};
}
FUNCTION void StoreWord(Address at, uint value) { StoreGlobal<1>(at, &value); }
FUNCTION void StoreWords(Address at, Words value) { StoreGlobal<4>(at, value.at); }
FUNCTION void StoreFloat(Address at, float value) { StoreWord(at, BitsOfFloat(value)); }
FUNCTION void StoreQuad(Address at, Quad value) {
  StoreWords(at, {{BitsOfFloat(value[0]), BitsOfFloat(value[1]), BitsOfFloat(value[2]),
                   BitsOfFloat(value[3])}});
}

#define GROUP blockIdx.x
#define THREAD threadIdx.x
#define LANES kWarpLanes
#define LANE (THREAD % LANES)
#define SUBGROUP (THREAD / LANES)
#define SUBGROUPS (kThreads / LANES)

FUNCTION void Barrier() { __syncthreads(); }

template <bool kIsMax>
FUNCTION Quad ReduceOverWarp(Quad value) {
  UNROLL for (uint distance = LANES / 2; distance > 0; distance /= 2) {
    Quad other;
    UNROLL for (uint i = 0; i < 4; ++i) other[i] = __shfl_xor_sync(~0u, value[i], distance);
    value = kIsMax ? Max(value, other) : value + other;
  }
  return value;
}
FUNCTION Quad SubgroupSum(Quad value) { return ReduceOverWarp<false>(value); }
FUNCTION Quad SubgroupMax(Quad value) { return ReduceOverWarp<true>(value); }

#define HAS_FAST_KERNELS
FUNCTION int FastDot(uint a, uint b, int sum) { return __dp4a(int(a), int(b), sum); }

#ifdef HAS_TENSOR_CORES
FUNCTION Words MultiplyOnTensorCore(Words weights, Words inputs) {
  Words sums;
  MultiplyBytes16x8x32(weights.at, inputs.at, sums.at);
  return sums;
}
#endif

#define HAS_LINKS
FUNCTION void Pause() { __nanosleep(100); }
FUNCTION Address Cycles() { return clock64(); }

#define ADDRESS(i) arguments.addresses[i]
#define NUMBER(i) arguments.numbers[i]
#define SHARED shared_quads
#define SHARED_WORDS reinterpret_cast<Words*>(shared_quads)

template <uint kType>
struct Kernels {
  const Arguments& arguments;
  Quad* shared_quads;

#include "kernels/gpu/source/kernels.inc"
};

// A multiprocessor has room for so many groups at least, which limits their registers.
#define ENTRY(kernel, type, quads)                                                                \
  constexpr int kernel##_##type##_groups = std::string_view(#kernel).starts_with("Tile") ? 2 : 4; \
  extern "C" __global__ void __launch_bounds__(kThreads, kernel##_##type##_groups)                \
      kernel##_##type(const __grid_constant__ Arguments arguments) {                              \
    alignas(32) __shared__ Quad shared_quads[quads];                                              \
    Kernels<type> kernels = {arguments, shared_quads};                                            \
    if (kernels.Begin()) kernels.kernel();                                                        \
  }
#include "kernels/gpu/source/entries.inc"
