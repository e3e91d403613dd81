#ifndef BERTH_COMPILER_SOURCE_LOW_RANK_UPDATE_H_
#define BERTH_COMPILER_SOURCE_LOW_RANK_UPDATE_H_

#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "compiler/source/checkpoint.h"

namespace berth {

// What a LoRA adapter does to one matrix, seen as outputs by inputs. The factors stay in their file
// and are read for each run of rows, so merging takes no more memory than converting does.
class LowRankUpdate {
 public:
  struct Factors {
    StoredTensor left;   // [rows, rank]
    StoredTensor right;  // [rank, columns]
    // Both are stored the other way round, as an embedding's are.
    bool are_transposed = false;
    float scale = 1;
    // DoRA: [rows], the length that each row has after the update.
    std::optional<StoredTensor> lengths;
  };

  // The factors must have types, and shapes that fit each other and the matrix.
  explicit LowRankUpdate(Factors factors) : factors_(std::move(factors)) {}

  // Adds `scale * left * right` to whole rows of the matrix, from `first_row` on.
  absl::Status Apply(uint64_t first_row, std::span<float> rows) const;

 private:
  Factors factors_;
};

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_LOW_RANK_UPDATE_H_
