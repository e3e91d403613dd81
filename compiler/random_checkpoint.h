#ifndef BERTH_COMPILER_RANDOM_CHECKPOINT_H_
#define BERTH_COMPILER_RANDOM_CHECKPOINT_H_

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "absl/status/status.h"

namespace berth {

// Writes a small model of any family into `folder`: the `config`, and seeded random values
// for every tensor that it calls for. There is no tokenizer.
absl::Status WriteRandomCheckpoint(const std::filesystem::path& folder, std::string_view config,
                                   uint32_t seed);

}  // namespace berth

#endif  // BERTH_COMPILER_RANDOM_CHECKPOINT_H_
