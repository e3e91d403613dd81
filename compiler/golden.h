#ifndef BERTH_COMPILER_GOLDEN_H_
#define BERTH_COMPILER_GOLDEN_H_

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "calbin/writer.h"

namespace berth {

// Runs `tokens` through the reference interpreter, and adds the results to `output` as
// its golden. A decoder prefills all but the last, and then decodes that one.
//
// `whole` is the same model for one chip, with its parameters written. It may be
// `output` itself.
absl::Status AddGolden(std::span<const int32_t> tokens, uint32_t weight_type,
                       const CalbinWriter& whole, CalbinWriter& output);

}  // namespace berth

#endif  // BERTH_COMPILER_GOLDEN_H_
