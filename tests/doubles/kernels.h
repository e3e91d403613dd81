#ifndef BERTH_TESTS_DOUBLES_KERNELS_H_
#define BERTH_TESTS_DOUBLES_KERNELS_H_

#include <cstddef>
#include <string_view>

namespace berth::doubles {

inline constexpr size_t kArgumentBytes = 128;

// One thread of a kernel. CUDA's have shared memory of their own.
using Kernel = void (*)(const void* arguments, void* shared_memory);

// Null if there is none. Each double has its own definition, from its own language's source.
Kernel FindKernel(std::string_view name);

}  // namespace berth::doubles

#endif  // BERTH_TESTS_DOUBLES_KERNELS_H_
