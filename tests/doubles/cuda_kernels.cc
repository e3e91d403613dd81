// The CUDA kernels, compiled for the host.

#include "tests/doubles/kernels.h"
// It defines the macros that follow.
#include "cuda_source.h"

static_assert(sizeof(Arguments) == berth::doubles::kArgumentBytes);

berth::doubles::Kernel berth::doubles::FindKernel(std::string_view name) {
#undef ENTRY
#define ENTRY(kernel, type, quads) \
  if (name == #kernel "_" #type)   \
    return [](const void* own, void*) { kernel##_##type(*static_cast<const Arguments*>(own)); };
#include "kernels/gpu/source/entries.inc"
  return nullptr;
}
