// A verifier that forgets where the workspace ends, put in its place by the linker. The calbin
// fuzzer must find it.

#include "kernels/command.h"

namespace berth {

absl::Status RealCheck(const Command& command,
                       const RegionSizes& regions) asm("__real_" CHECK_COMMAND);
absl::Status CarelessCheck(const Command& command,
                           const RegionSizes& regions) asm("__wrap_" CHECK_COMMAND);

absl::Status CarelessCheck(const Command& command, const RegionSizes& regions) {
  return RealCheck(command, {regions.workspace + 4096, regions.input, regions.output});
}

}  // namespace berth
