// The ops' shape functions, which the compiler and the verifier share.

#ifndef BERTH_KERNELS_SHAPES_H_
#define BERTH_KERNELS_SHAPES_H_

#include <array>
#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/command.h"

namespace berth {

// The general ops take no operand with more elements, so that an i32 can index any.
inline constexpr uint64_t kMaxArrayElements = INT32_MAX;

// The most rows of state that `causal_convolution` has.
inline constexpr uint32_t kMaxCausalHistory = 15;
// The most rows of a matrix, and the most rounds, in `sinkhorn`.
inline constexpr uint32_t kMaxSinkhornSize = 16;
inline constexpr uint32_t kMaxSinkhornRounds = 64;

// The values of the letters in a signature's shapes. One that has none yet counts as 0.
class ShapeLetters {
 public:
  // Takes note if `expression`, one dimension of a shape, is a single letter without a value.
  void Bind(std::string_view expression, uint32_t dimension);
  uint64_t Evaluate(std::string_view expression) const;

 private:
  std::array<uint32_t, 26> values_{};
};

// Gives each of a complete command's results the type and shape that its inputs and attributes
// call for. What they leave open comes from `open`, such as how many elements `top_k` keeps. A
// result of any shape ("*") must be there already, and is left alone.
absl::Status InferResults(Command& command, ShapeLetters open = {});

// Whether the operands' shapes and types agree with each other and with the attributes. Each
// operand, attribute and list must be valid in itself.
absl::Status CheckShapes(const Command& command);

}  // namespace berth

#endif  // BERTH_KERNELS_SHAPES_H_
