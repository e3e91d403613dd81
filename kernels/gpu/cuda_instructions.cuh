// What CUDA C++ has no words for. The test double has its own version of each.

#ifndef BERTH_KERNELS_GPU_CUDA_INSTRUCTIONS_CUH_
#define BERTH_KERNELS_GPU_CUDA_INSTRUCTIONS_CUH_

constexpr unsigned kWarpLanes = 32;

// Accesses of 1, 2 or 4 words. Through a pointer they would be generic ones, which are slower: nvcc
// 12.8 forgets that a pointer is global, and takes over ten minutes if it is told at every use.
template <int kWords>
__device__ __forceinline__ void LoadGlobal(unsigned long long at, unsigned* to) {
  if constexpr (kWords == 1) {
    asm volatile("ld.global.u32 %0, [%1];" : "=r"(to[0]) : "l"(at));
  } else if constexpr (kWords == 2) {
    asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(at));
  } else {
    asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(at));
  }
}

template <int kWords>
__device__ __forceinline__ void StoreGlobal(unsigned long long at, const unsigned* from) {
  if constexpr (kWords == 1) {
    asm volatile("st.global.u32 [%0], %1;" ::"l"(at), "r"(from[0]));
  } else {
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(at), "r"(from[0]), "r"(from[1]),
                 "r"(from[2]), "r"(from[3]));
  }
}

#if __CUDA_ARCH__ >= 800
#define HAS_TENSOR_CORES
// Multiplies 16 rows of 32 signed bytes by 8 such rows. Each lane of the warp has four words of
// `a`, two of `b`, and four of the sums.
__device__ __forceinline__ void MultiplyBytes16x8x32(const unsigned* a, const unsigned* b,
                                                     unsigned* sums) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {0, 0, 0, 0};"
      : "=r"(sums[0]), "=r"(sums[1]), "=r"(sums[2]), "=r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
#endif

// These two order memory for the whole system: other GPUs and the host.
__device__ __forceinline__ void Signal(unsigned long long at, unsigned value) {
  asm volatile("st.release.sys.global.u32 [%0], %1;" ::"l"(at), "r"(value) : "memory");
}

__device__ __forceinline__ unsigned Observe(unsigned long long at) {
  unsigned value;
  asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(at) : "memory");
  return value;
}

#endif  // BERTH_KERNELS_GPU_CUDA_INSTRUCTIONS_CUH_
