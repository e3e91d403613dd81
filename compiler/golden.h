#ifndef BERTH_COMPILER_GOLDEN_H_
#define BERTH_COMPILER_GOLDEN_H_

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "calbin/writer.h"

namespace berth {

// Runs a prefill of `tokens` but the last, and a decode step of the last, through
// the reference interpreter, and adds both to the calbin as its golden. The
// parameters must have been written.
absl::Status AddDecoderGolden(std::span<const int32_t> tokens, uint32_t weight_type,
                              CalbinWriter& writer);

}  // namespace berth

#endif  // BERTH_COMPILER_GOLDEN_H_
