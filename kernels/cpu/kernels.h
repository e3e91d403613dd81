// The op set on the host's vector units: the entry point of kernels/cpu.
//
// Every result is summed in one order, and activations are quantized within their
// own row. So a row's results are the same, bit for bit, whatever its neighbours,
// its pages and the number of threads. They may differ between instruction sets.

#ifndef BERTH_KERNELS_CPU_KERNELS_H_
#define BERTH_KERNELS_CPU_KERNELS_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/command.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/regions.h"

namespace berth::cpu {

// Parameters, KV pages and scratch start at multiples of this.
inline constexpr size_t kAlignment = 64;

// The memory that a command runs on. Layouts are in layout.h.
struct Bindings {
  Regions regions;
  std::span<std::byte* const> parameters;  // By id.
  std::span<std::byte* const> kv;          // By id.
  PageCounts kv_page_counts;
  std::byte* scratch = nullptr;  // ScratchBytes() of it.

  // Null if the operand is absent.
  template <typename T>
  T* Find(const Command& command, size_t index) const {
    const berth_operand& operand = command.operands[index];
    switch (operand.space) {
      case BERTH_SPACE_PARAMETER:
      case BERTH_SPACE_CONSTANT:
        return reinterpret_cast<T*>(parameters[operand.location]);
      case BERTH_SPACE_KV:
      case BERTH_SPACE_STATE:
        return reinterpret_cast<T*>(kv[operand.location]);
      default:
        return regions.Find<T>(operand);
    }
  }
};

// Whether there is a kernel for the op. Each takes all of its op's types.
bool HasKernel(uint32_t op);

// Both need a command that passes CheckCommand(), of an op that has a kernel.
uint64_t ScratchBytes(const Command& command, size_t threads);
void Execute(const Command& command, const Bindings& bindings, ThreadPool& pool);

}  // namespace berth::cpu

#endif  // BERTH_KERNELS_CPU_KERNELS_H_
