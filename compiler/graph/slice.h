#ifndef BERTH_COMPILER_GRAPH_SLICE_H_
#define BERTH_COMPILER_GRAPH_SLICE_H_

#include <cstdint>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

namespace berth {

// A rectangle of a checkpoint's tensor, seen as outputs by inputs.
struct Slice {
  enum class Storage {
    kMatrix,      // [outputs, inputs]
    kTransposed,  // [inputs, outputs]
    kVector,      // [outputs], seen as one column.
  };

  static Slice Matrix(std::string name, uint32_t rows, uint32_t columns,
                      Storage storage = Storage::kMatrix) {
    return {std::move(name), storage, rows, columns, 0, rows, 0, columns};
  }
  static Slice Vector(std::string name, uint32_t length) {
    return Matrix(std::move(name), length, 1, Storage::kVector);
  }

  Slice Columns(uint32_t first, uint32_t count) const {
    Slice part = *this;
    part.first_column += first;
    part.columns = count;
    return part;
  }
  Slice Rows(uint32_t first, uint32_t count) const {
    Slice part = *this;
    part.first_row += first;
    part.rows = count;
    return part;
  }

  std::string tensor;
  Storage storage = Storage::kMatrix;
  uint32_t tensor_rows = 0;
  uint32_t tensor_columns = 0;
  uint32_t first_row = 0;
  uint32_t rows = 0;
  uint32_t first_column = 0;
  uint32_t columns = 0;
  uint32_t kept_type = 0;  // If not 0, the type that it is stored in, and is to stay in.
  // Each value becomes (value + offset) * scale. All slices of one tensor have the same.
  float scale = 1;
  float offset = 0;
};

// "h.0.attn.c_attn.weight[0:768]". Equal names mean equal values.
inline std::string NameOf(const Slice& slice) {
  std::string name = slice.tensor;
  if (slice.rows != slice.tensor_rows)
    absl::StrAppend(&name, "[", slice.first_row, ":", slice.first_row + slice.rows, "]");
  if (slice.columns != slice.tensor_columns)
    absl::StrAppend(&name, "[:,", slice.first_column, ":", slice.first_column + slice.columns, "]");
  return name;
}

}  // namespace berth

#endif  // BERTH_COMPILER_GRAPH_SLICE_H_
