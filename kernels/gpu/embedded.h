// The kernels as each API takes them, by file name. Each is aligned to 16 bytes and followed by a
// NUL, and is empty if there is no such file. Each function is in a library of its own.

#ifndef BERTH_KERNELS_GPU_EMBEDDED_H_
#define BERTH_KERNELS_GPU_EMBEDDED_H_

#include <string_view>

namespace berth::gpu {

std::string_view SpirvFile(std::string_view name);  // KERNEL.spv
std::string_view CudaFile(std::string_view name);   // cuda.fatbin
std::string_view MetalFile(std::string_view name);  // whole.metal

}  // namespace berth::gpu

#endif  // BERTH_KERNELS_GPU_EMBEDDED_H_
