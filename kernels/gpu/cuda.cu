// All kernels for CUDA, each under the name KERNEL_TYPE.

#include <cuda_fp16.h>
#include <mma.h>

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
FUNCTION Quad Splat(float x) { return {{x, x, x, x}}; }
FUNCTION Quad operator+(Quad a, Quad b) {
  return {{a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]}};
}
FUNCTION Quad operator*(Quad a, float b) { return {{a[0] * b, a[1] * b, a[2] * b, a[3] * b}}; }
FUNCTION float Dot(Quad a, Quad b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]; }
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

// A byte below the bits of 2^23 is that much more. Converting an integer is far slower.
FUNCTION Quad ByteValues(uint word) {
  Quad values;
  UNROLL for (uint i = 0; i < 4; ++i) values[i] =
      FloatOfBits(__byte_perm(word, 0x4B000000, 0x7440 + i)) - 8388608.0f;
  return values;
}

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

// The assumption gives global loads, and not generic ones.
template <typename T>
FUNCTION T& InMemory(Address at) {
  T* pointer = reinterpret_cast<T*>(at);
  __builtin_assume(__isGlobal(pointer));
  return *pointer;
}
FUNCTION uint LoadWord(Address at) { return InMemory<uint>(at); }
FUNCTION Words LoadTwoWords(Address at) {
  const uint2 words = InMemory<uint2>(at);
  return {{words.x, words.y, 0, 0}};
}
FUNCTION Words LoadWords(Address at) { return InMemory<Words>(at); }
FUNCTION float LoadFloat(Address at) { return InMemory<float>(at); }
FUNCTION Quad LoadQuad(Address at) { return InMemory<Quad>(at); }
FUNCTION void StoreWord(Address at, uint value) { InMemory<uint>(at) = value; }
FUNCTION void StoreFloat(Address at, float value) { InMemory<float>(at) = value; }
FUNCTION void StoreQuad(Address at, Quad value) { InMemory<Quad>(at) = value; }

#define GROUP blockIdx.x
#define THREAD threadIdx.x
#define LANES 32u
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

#if __CUDA_ARCH__ >= 800
#define HAS_MATRIX_UNIT
namespace wmma = nvcuda::wmma;

// A tile on the tensor cores, 16 rows of weights for each warp. TF32 has the range of f32, which
// some models' activations need.
class MatrixSums {
 public:
  FUNCTION MatrixSums() { UNROLL for (auto& sums : sums_) wmma::fill_fragment(sums, 0.0f); }

  FUNCTION void Add(const Quad* tile, uint warp) {
    constexpr uint kPitch = 4 * kTilePitch;
    const float* floats = reinterpret_cast<const float*>(tile);
    UNROLL for (uint first = 0; first < 32; first += 8) {
      wmma::fragment<wmma::matrix_b, 16, 16, 8, wmma::precision::tf32, wmma::col_major> weights;
      Load(weights, floats + 16 * warp * kPitch + first, kPitch);
      UNROLL for (uint i = 0; i < 2; ++i) {
        wmma::fragment<wmma::matrix_a, 16, 16, 8, wmma::precision::tf32, wmma::row_major> inputs;
        Load(inputs, floats + (2 * kTileRows + 16 * i) * kPitch + first, kPitch);
        wmma::mma_sync(sums_[i], inputs, weights, sums_[i]);
      }
    }
  }

  // Gives each thread the sums that it would have had without them.
  FUNCTION void Collect(Quad* tile, uint warp, uint row, uint column, Quad (&sums)[4]) {
    constexpr uint kPitch = 2 * kTileRows + 4;
    float* floats = reinterpret_cast<float*>(tile);
    Barrier();
    UNROLL for (uint i = 0; i < 2; ++i) wmma::store_matrix_sync(
        floats + 16 * i * kPitch + 16 * warp, sums_[i], kPitch, wmma::mem_row_major);
    Barrier();
    UNROLL for (uint i = 0; i < 16; ++i) sums[i / 4][i % 4] =
        floats[(row + i / 4) * kPitch + column + i % 4 * 16];
  }

 private:
  template <typename Fragment>
  static FUNCTION void Load(Fragment& fragment, const float* from, uint pitch) {
    wmma::load_matrix_sync(fragment, from, pitch);
    UNROLL for (int i = 0; i < fragment.num_elements; ++i) fragment.x[i] =
        wmma::__float_to_tf32(fragment.x[i]);
  }

  wmma::fragment<wmma::accumulator, 16, 16, 8, float> sums_[2];
};
#endif

#define ADDRESS(i) arguments.addresses[i]
#define NUMBER(i) arguments.numbers[i]
#define SHARED shared_quads

template <uint kType>
struct Kernels {
  const Arguments& arguments;
  Quad* shared_quads;

#include "kernels/gpu/source/kernels.inc"
};

#define ENTRY(kernel, type, quads)                                   \
  extern "C" __global__ void __launch_bounds__(kThreads, 4)          \
      kernel##_##type(const __grid_constant__ Arguments arguments) { \
    alignas(32) __shared__ Quad shared_quads[quads];                 \
    Kernels<type> kernels = {arguments, shared_quads};               \
    if (kernels.Begin()) kernels.kernel();                           \
  }
#include "kernels/gpu/source/entries.inc"
