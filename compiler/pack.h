#ifndef BERTH_COMPILER_PACK_H_
#define BERTH_COMPILER_PACK_H_

#include <filesystem>

#include "absl/status/status.h"

namespace berth {

// Wraps the binaries of a vendor's own compiler in a calbin, as the JSON file `manifest`
// describes them: see docs/driver-guide.md. On failure, whatever was at `output` stays.
absl::Status Pack(const std::filesystem::path& manifest, const std::filesystem::path& output);

}  // namespace berth

#endif  // BERTH_COMPILER_PACK_H_
