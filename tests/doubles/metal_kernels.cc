// The Metal kernels, compiled for the host.

#include "tests/doubles/kernels.h"
// It defines the macros that follow.
#include "metal_source.h"

static_assert(sizeof(Arguments) == berth::doubles::kArgumentBytes);

berth::doubles::Kernel berth::doubles::FindKernel(std::string_view name) {
#undef ENTRY
#define ENTRY(function, type, quads)                                                        \
  if (name == #function "_" #type)                                                          \
    return [](const void* own, void* shared) {                                              \
      const uint thread = ThreadIndex();                                                    \
      function##_##type(static_cast<const Arguments*>(own), static_cast<Quad*>(shared),     \
                        GroupIndex(), thread, thread / Lanes(), thread % Lanes(), Lanes()); \
    };
#include "kernels/gpu/source/entries.inc"
  return nullptr;
}
