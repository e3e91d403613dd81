#include "compiler/weights.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/utf8.h"
#include "kernels/encoding.h"
#include "kernels/tensor.h"
#include "text/sampler.h"

namespace berth {
namespace {

constexpr uint32_t kElementsAtOnce = 1U << 19;

// Calls `function(first_row, row_count)` for runs of rows that are a handy size.
template <typename Function>
absl::Status ForEachRun(uint32_t rows, uint32_t columns, const Function& function) {
  const uint32_t step = std::max(kElementsAtOnce / columns, 1U);
  for (uint32_t first = 0; first < rows; first += step) {
    BERTH_RETURN_IF_ERROR(function(first, std::min(step, rows - first)));
  }
  return absl::OkStatus();
}

std::vector<uint64_t> StoredShape(const Slice& slice) {
  if (slice.storage == Slice::Storage::kVector) return {slice.tensor_rows};
  if (slice.storage == Slice::Storage::kTransposed)
    return {slice.tensor_columns, slice.tensor_rows};
  return {slice.tensor_rows, slice.tensor_columns};
}

void FillRotation(const Rope& rope, uint32_t position, std::span<float> row) {
  const size_t half = rope.frequencies.size();
  for (size_t i = 0; i < half; ++i) {
    const double angle = static_cast<float>(position) * rope.frequencies[i];
    row[i] = static_cast<float>(std::cos(angle)) * rope.magnitude;
    row[i + half] = static_cast<float>(std::sin(angle)) * rope.magnitude;
  }
}

}  // namespace

absl::Status Weights::TieHead(Transformer& model) {
  if (!model.ties_head) return absl::OkStatus();
  const StoredTensor* head = Find(model.head.tensor);
  if (head != nullptr && Find(model.embedding.tensor) == nullptr) {
    model.embedding = model.head;
    return absl::OkStatus();
  }
  if (head != nullptr) {
    BERTH_ASSIGN_OR_RETURN(const bool equal, AreEqual(model.head, model.embedding));
    if (!equal) return absl::OkStatus();
    checkpoint_.erase(std::string(head->name));
  }
  model.head = model.embedding;
  return absl::OkStatus();
}

absl::Status Weights::Check(std::span<const Recipe> recipes) const {
  std::set<const StoredTensor*> used;
  for (const Recipe& recipe : recipes) {
    for (const Slice& slice : recipe.slices) {
      BERTH_ASSIGN_OR_RETURN(const StoredTensor* tensor, FindWithShape(slice));
      used.insert(tensor);
    }
  }
  for (const auto& [name, tensor] : checkpoint_) {
    const auto is_in_name = [&](const std::string& part) { return absl::StrContains(name, part); };
    if (!used.contains(&tensor) && std::ranges::none_of(ignored_tensors_, is_in_name)) {
      return Unimplemented(Quoted(tensor.file->path().native()), " has the tensor ", Quoted(name),
                           ", which is no part of the model that config.json describes");
    }
  }
  return absl::OkStatus();
}

absl::Status Weights::Encode(const Recipe& recipe,
                             absl::FunctionRef<absl::Status(Bytes)> consume) const {
  const uint32_t columns = recipe.tensor.rank == 1 ? 1 : RowLength(recipe.tensor);
  const size_t row_bytes = RowBytes(MakeTensor(recipe.tensor.type, {columns}));
  std::vector<float> values;
  std::vector<std::byte> stored;
  const auto encode = [&](std::string_view name) {
    if (!AllFinite(values)) return Invalid("tensor ", Quoted(name), " holds a NaN or an infinity");
    stored.resize(values.size() / columns * row_bytes);
    for (size_t row = 0; row < values.size() / columns; ++row) {
      EncodeRow(recipe.tensor.type, std::span(values).subspan(row * columns, columns),
                &stored[row * row_bytes]);
    }
    return consume(stored);
  };

  if (const std::optional<Rope>& rope = recipe.rope) {
    return ForEachRun(recipe.tensor.dimensions[0], columns, [&](uint32_t first, size_t count) {
      values.resize(count * columns);
      for (size_t i = 0; i < count; ++i) {
        FillRotation(*rope, first + i, std::span(values).subspan(i * columns));
      }
      return encode(recipe.name);
    });
  }
  for (const Slice& slice : recipe.slices) {
    BERTH_RETURN_IF_ERROR(ForEachRun(slice.rows, columns, [&](uint32_t first, size_t count) {
      values.resize(count * columns);
      const absl::Status status = Read(slice.Rows(first, count), values);
      return status.ok() ? encode(slice.tensor) : status;
    }));
  }
  return absl::OkStatus();
}

const StoredTensor* Weights::Find(const std::string& name) const {
  auto found = checkpoint_.find(prefix_ + name);
  if (found == checkpoint_.end()) found = checkpoint_.find(name);
  if (found != checkpoint_.end()) return &found->second;
  for (const auto& [suffix, older] : older_suffixes_) {
    if (name.ends_with(suffix)) return Find(name.substr(0, name.size() - suffix.size()) + older);
  }
  return nullptr;
}

absl::StatusOr<const StoredTensor*> Weights::FindWithShape(const Slice& slice) const {
  const StoredTensor* tensor = Find(slice.tensor);
  if (tensor == nullptr) {
    return Invalid("the weights have no tensor ", Quoted(slice.tensor),
                   ", which config.json calls for");
  }
  if (tensor->shape != StoredShape(slice)) {
    return Invalid("tensor ", Quoted(tensor->name), " has the shape [",
                   absl::StrJoin(tensor->shape, ", "), "], and config.json calls for [",
                   absl::StrJoin(StoredShape(slice), ", "), "]");
  }
  return tensor;
}

absl::Status Weights::Read(const Slice& slice, std::span<float> out) const {
  BERTH_ASSIGN_OR_RETURN(const StoredTensor* tensor, FindWithShape(slice));
  if (slice.storage != Slice::Storage::kTransposed) {
    // Whole rows lie together, and are one read.
    const size_t run = slice.columns == slice.tensor_columns ? out.size() : slice.columns;
    for (uint64_t i = 0; i < out.size() / run; ++i) {
      BERTH_RETURN_IF_ERROR(
          tensor->Read((slice.first_row + i) * slice.tensor_columns + slice.first_column,
                       out.subspan(i * run, run)));
    }
    return absl::OkStatus();
  }
  std::vector<float> column(slice.rows);
  for (uint64_t i = 0; i < slice.columns; ++i) {
    BERTH_RETURN_IF_ERROR(
        tensor->Read((slice.first_column + i) * slice.tensor_rows + slice.first_row, column));
    for (size_t row = 0; row < slice.rows; ++row) out[row * slice.columns + i] = column[row];
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Weights::AreEqual(const Slice& left, const Slice& right) const {
  bool equal = true;
  BERTH_RETURN_IF_ERROR(ForEachRun(left.rows, left.columns, [&](uint32_t first, size_t count) {
    std::vector<float> left_values(count * left.columns);
    std::vector<float> right_values(left_values.size());
    absl::Status status = Read(left.Rows(first, count), left_values);
    status.Update(Read(right.Rows(first, count), right_values));
    equal = equal && left_values == right_values;
    return status;
  }));
  return equal;
}

}  // namespace berth
