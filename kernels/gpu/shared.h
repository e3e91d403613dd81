// The parts of the kernels' source that the host needs too.

#ifndef BERTH_KERNELS_GPU_SHARED_H_
#define BERTH_KERNELS_GPU_SHARED_H_

#include <array>
#include <cstdint>
#include <string_view>

#include "abi/berth_driver.h"

namespace berth::gpu {

using uint = uint32_t;
#define CONSTANT(name, value) inline constexpr uint name = value;
#define FUNCTION_ID(name, value, abi_name) \
  CONSTANT(name, value)                    \
  static_assert((name) == BERTH_FUNCTION_##abi_name);
#define FUNCTION constexpr
#include "kernels/gpu/source/constants.inc"
#include "kernels/gpu/source/layout.inc"
#undef FUNCTION
#undef CONSTANT

static_assert(kF32 == BERTH_TYPE_F32 && kF16 == BERTH_TYPE_F16 && kBF16 == BERTH_TYPE_BF16 &&
              kQ8 == BERTH_TYPE_Q8_0 && kQ4 == BERTH_TYPE_Q4_0 && kQ41 == BERTH_TYPE_Q4_1 &&
              kQ5 == BERTH_TYPE_Q5_0 && kQ51 == BERTH_TYPE_Q5_1 && kQ4K == BERTH_TYPE_Q4_K &&
              kQ5K == BERTH_TYPE_Q5_K && kQ6K == BERTH_TYPE_Q6_K && kI32 == BERTH_TYPE_I32 &&
              kU8 == BERTH_TYPE_U8 && kI8 == BERTH_TYPE_I8 && kBool == BERTH_TYPE_BOOL &&
              kI64 == BERTH_TYPE_I64);

struct Arguments {
  std::array<uint64_t, 10> addresses;
  std::array<uint32_t, 12> numbers;
};
static_assert(sizeof(Arguments) == 128, "Vulkan promises no more push constants.");

// One compiled form of a kernel.
struct Entry {
  std::string_view kernel;
  const char* name;  // "Matvec_kQ8"
  uint32_t type;
  uint32_t shared_quads;
};

#define ENTRY(kernel, type, quads) Entry{#kernel, #kernel "_" #type, type, quads},
inline constexpr std::array kEntries = {
#include "kernels/gpu/source/entries.inc"
};
#undef ENTRY

}  // namespace berth::gpu

#endif  // BERTH_KERNELS_GPU_SHARED_H_
