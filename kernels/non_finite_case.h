// Cases for the rule of docs/ops.md that no op makes a NaN or an infinity finite. The tests of the
// reference and CPU kernels and the conformance suite share them.

#ifndef BERTH_KERNELS_NON_FINITE_CASE_H_
#define BERTH_KERNELS_NON_FINITE_CASE_H_

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "kernels/op_case.h"

namespace berth {

// Commands in which one element of an input is to be spoiled. Those of the original ops have two
// lanes, and the element is in the first.
class NonFiniteCase {
 public:
  // Which results of the spoiled row must show it.
  enum class Reach {
    kSome,
    kAll,
    kOverflow,  // The value is finite, and its square is not. The row must not become zeros.
    // The general ops follow IEEE 754, so their results must be those of the reference kernels.
    kNanAsReference,
    kAnyAsReference,
    kWhereReference,  // Just those results are finite that the reference kernels have finite.
  };

  // For every operand of the op that holds values, with each activation and flag, with and without
  // optional operands, and with few rows and many. Dies for an operand that has no entry.
  static std::vector<NonFiniteCase> AllFor(uint32_t op, uint32_t type);

  const OpCase& op_case() const { return op_case_; }

  // The values to try, one at a time.
  std::span<const float> values() const;
  // `op_case` is a copy of this one's.
  void Spoil(OpCase& op_case, float value) const;
  // `workspace` is what the commands have left, after Spoil() with `value`.
  absl::Status Judge(std::span<const float> workspace, float value) const;

 private:
  static std::vector<NonFiniteCase> AllForGeneral(uint32_t op, uint32_t type);
  static std::vector<NonFiniteCase> AllForState(uint32_t op, uint32_t type);

  NonFiniteCase(OpCase op_case, Reach reach, size_t operand, size_t element, size_t row)
      : op_case_(std::move(op_case)),
        reach_(reach),
        operand_(operand),
        element_(element),
        row_(row) {}

  OpCase op_case_;
  Reach reach_;
  size_t command_ = 0;
  size_t operand_;  // Of that command.
  size_t element_;  // In that operand.
  size_t row_;      // Of the last command's last result. It is the first lane's last.
};

}  // namespace berth

#endif  // BERTH_KERNELS_NON_FINITE_CASE_H_
