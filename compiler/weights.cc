#include "compiler/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <ranges>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/utf8.h"
#include "compiler/source/low_rank_update.h"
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

// Whether the slice's stored bytes are those of the parameter.
bool IsCopied(const Slice& slice, const StoredTensor& tensor, uint32_t type) {
  const uint32_t block = FindElementType(tensor.type)->block_length;
  return tensor.type == type && tensor.update == nullptr && slice.scale == 1 && slice.offset == 0 &&
         slice.storage != Slice::Storage::kTransposed && slice.first_column % block == 0 &&
         slice.columns % block == 0;
}

void EncodeRows(uint32_t type, uint32_t columns, std::span<const float> values,
                std::vector<std::byte>& stored) {
  const size_t row_bytes = RowBytes(MakeTensor(type, {columns}));
  stored.resize(values.size() / columns * row_bytes);
  for (size_t row = 0; row < values.size() / columns; ++row)
    EncodeRow(type, values.subspan(row * columns, columns), &stored[row * row_bytes]);
}

}  // namespace

Weights::Weights(Checkpoint checkpoint, const Model& model)
    : prefix_(model.tensor_prefix),
      ignored_tensors_(model.ignored_tensors),
      older_suffixes_(model.older_suffixes) {
  for (auto& [stored_name, tensor] : checkpoint) {
    std::string name = "^" + stored_name;
    for (const auto& [other, own] : model.renames) absl::StrReplaceAll({{other, own}}, &name);
    // If two tensors have one meaning, the second is kept apart and refused as unused.
    name.erase(0, checkpoint_.contains(name.substr(1)) ? 0 : 1);
    checkpoint_.emplace(name, std::move(tensor));
  }
}

absl::Status Weights::TieHead(Model& model) {
  if (!model.ties_head) return absl::OkStatus();
  const StoredTensor* head = Find(model.head.tensor);
  if (head != nullptr && Find(model.embedding.tensor) == nullptr) {
    model.embedding = model.head;
    return absl::OkStatus();
  }
  if (head != nullptr) {
    BERTH_ASSIGN_OR_RETURN(const bool equal, AreEqual(model.head, model.embedding));
    if (!equal) return absl::OkStatus();
    std::erase_if(checkpoint_, [&](const auto& entry) { return &entry.second == head; });
  }
  model.head = model.embedding;
  return absl::OkStatus();
}

absl::StatusOr<uint32_t> Weights::KeepTypes(Model& model) const {
  BERTH_ASSIGN_OR_RETURN(const std::vector<ModelTensor> tensors, TensorsOf(model));
  std::map<uint32_t, uint64_t> elements;
  for (const auto& [slice, is_gain] : tensors) {
    BERTH_ASSIGN_OR_RETURN(const StoredTensor* tensor, FindWithShape(slice));
    if (slice.storage == Slice::Storage::kVector) continue;
    model.kept_types[slice.tensor] = tensor->type;
    elements[tensor->type] += uint64_t{slice.tensor_rows} * slice.tensor_columns;
  }
  // F32 stands for exact arithmetic throughout.
  if (elements.size() > 1) elements.erase(BERTH_TYPE_F32);
  return std::ranges::max_element(elements, {}, [](const auto& entry) { return entry.second; })
      ->first;
}

absl::Status Weights::Check(std::span<const std::vector<Recipe>> chips) const {
  std::set<const StoredTensor*> used;
  for (const Recipe& recipe : chips | std::views::join) {
    for (const Slice& slice : recipe.constant->slices) {
      BERTH_ASSIGN_OR_RETURN(const StoredTensor* tensor, FindWithShape(slice));
      used.insert(tensor);
      if (slice.kept_type == 0 || recipe.tensor.type == BERTH_TYPE_F32 ||
          IsCopied(slice, *tensor, recipe.tensor.type))
        continue;
      return Invalid("tensor ", Quoted(tensor->name), " cannot stay ", tensor->type_name, ": ",
                     tensor->type != recipe.tensor.type ? "it is used with a tensor of another type"
                                                        : "the split would cut through its blocks",
                     ". Give --weights, which converts every tensor.");
    }
  }
  for (const auto& [name, tensor] : checkpoint_) {
    const auto is_in_name = [&](const std::string& part) { return absl::StrContains(name, part); };
    if (!used.contains(&tensor) && std::ranges::none_of(ignored_tensors_, is_in_name)) {
      return Unimplemented(Quoted(tensor.file->path().native()), " has the tensor ",
                           Quoted(tensor.name),
                           ", which is no part of the model that its settings describe");
    }
  }
  return absl::OkStatus();
}

absl::Status Weights::Encode(const Recipe& recipe,
                             absl::FunctionRef<absl::Status(Bytes)> consume) const {
  std::vector<std::byte> stored;
  for (const Slice& slice : recipe.constant->slices) {
    BERTH_RETURN_IF_ERROR(
        ForEachRun(slice.rows, slice.tensor_columns, [&](uint32_t first, size_t count) {
          const absl::Status status = Convert(slice.Rows(first, count), recipe.tensor.type, stored);
          return status.ok() ? consume(stored) : status;
        }));
  }
  return absl::OkStatus();
}

absl::Status Weights::Convert(const Slice& slice, uint32_t type,
                              std::vector<std::byte>& stored) const {
  BERTH_ASSIGN_OR_RETURN(const StoredTensor* tensor, FindWithShape(slice));
  std::vector<float> values(size_t{slice.rows} * slice.columns);
  BERTH_RETURN_IF_ERROR(Read(slice, values));
  if (slice.scale != 1 || slice.offset != 0) {
    for (float& value : values) value = (value + slice.offset) * slice.scale;
  }
  if (!AllFinite(values))
    return Invalid("tensor ", Quoted(tensor->name), " holds a NaN or an infinity");
  if (!IsCopied(slice, *tensor, type)) {
    EncodeRows(type, slice.columns, values, stored);
    return absl::OkStatus();
  }
  stored.resize(slice.rows * tensor->row_bytes());
  BERTH_RETURN_IF_ERROR(tensor->ReadRows(slice.first_row, stored));
  const size_t skipped =
      slice.first_column > 0 ? RowBytes(MakeTensor(type, {slice.first_column})) : 0;
  const size_t kept = RowBytes(MakeTensor(type, {slice.columns}));
  for (size_t row = 0; row < slice.rows; ++row)
    std::memmove(&stored[row * kept], &stored[row * tensor->row_bytes() + skipped], kept);
  stored.resize(slice.rows * kept);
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
                   ", which the model's settings call for");
  }
  if (tensor->shape != StoredShape(slice)) {
    return Invalid("tensor ", Quoted(tensor->name), " has the shape [",
                   absl::StrJoin(tensor->shape, ", "), "], and the model's settings call for [",
                   absl::StrJoin(StoredShape(slice), ", "), "]");
  }
  if (tensor->type != 0) return tensor;
  return UnreadableType(Quoted(tensor->file->path().native()), *tensor);
}

absl::Status Weights::Read(const Slice& slice, std::span<float> out) const {
  BERTH_ASSIGN_OR_RETURN(const StoredTensor* tensor, FindWithShape(slice));
  const bool is_transposed = slice.storage == Slice::Storage::kTransposed;
  if (tensor->update == nullptr) {
    return tensor->ReadBlock({slice.first_row, slice.rows, slice.first_column, slice.columns},
                             is_transposed, out);
  }
  const size_t width = slice.tensor_columns;
  std::vector<float> rows(slice.rows * width);
  BERTH_RETURN_IF_ERROR(
      tensor->ReadBlock({slice.first_row, slice.rows, 0, width}, is_transposed, rows));
  BERTH_RETURN_IF_ERROR(tensor->update->Apply(slice.first_row, rows));
  for (size_t row = 0; row < slice.rows; ++row)
    std::copy_n(&rows[row * width + slice.first_column], slice.columns, &out[row * slice.columns]);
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
