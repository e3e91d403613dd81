// The golden of a model of which Berth knows only the ports.

#ifndef BERTH_COMPILER_TENSOR_GOLDEN_H_
#define BERTH_COMPILER_TENSOR_GOLDEN_H_

#include <cstdint>

#include "absl/status/status.h"
#include "calbin/writer.h"

namespace berth {

// Runs the first program on a seeded input: random reals, bytes and indices, and ones for other
// integers, which are mostly masks. The golden expects the start of each output, as far as a
// driver's rounding cannot change it. So it stops at an element that is not finite, or at an
// integer that comes from a near tie. The arguments are those of AddGolden().
absl::Status AddTensorGolden(uint32_t weight_type, const CalbinWriter& whole, CalbinWriter& output);

}  // namespace berth

#endif  // BERTH_COMPILER_TENSOR_GOLDEN_H_
