#include "compiler/source/tensor_views.h"

#include <cstring>

#include "abi/berth_driver.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace berth {
namespace {

// Of a checkpoint, so that a small header cannot ask for endless memory.
constexpr uint64_t kMostTensors = 1 << 18;

// gpt-oss has each expert's gate and up projection in alternate rows. Unless they are in MXFP4, its
// matrices are also transposed. It alone has these biases.
bool IsGptOss(const Checkpoint& stored, const std::string& experts) {
  return stored.contains(experts + "gate_up_proj_bias");
}

// Returns false if it is no such stack.
bool AddExperts(const Checkpoint& stored, const std::string& experts, std::string_view part,
                const StoredTensor& stack, Checkpoint& result) {
  const bool is_pair = part == "gate_up_proj";
  if ((!is_pair && part != "gate_proj" && part != "up_proj" && part != "down_proj") ||
      stack.shape.size() != 3 || stack.shape[0] + result.size() > kMostTensors)
    return false;
  const bool alternates = IsGptOss(stored, experts);
  const bool is_transposed = alternates && stack.type != BERTH_TYPE_Q5_0;
  const uint64_t rows = stack.shape[is_transposed ? 2 : 1];
  if (is_pair && rows % 2 != 0) return false;
  for (uint64_t i = 0; i < stack.shape[0]; ++i) {
    const StoredTensor matrix = is_transposed ? Transposed(MatrixAt(stack, i)) : MatrixAt(stack, i);
    const std::string name = absl::StrCat(experts, i, ".");
    if (!is_pair) {
      result[absl::StrCat(name, part, ".weight")] = matrix;
      continue;
    }
    const uint64_t step = alternates ? 2 : 1;
    result[name + "gate_proj.weight"] = RowsOf(matrix, 0, rows / 2, step);
    result[name + "up_proj.weight"] = RowsOf(matrix, alternates ? 1 : rows / 2, rows / 2, step);
  }
  return true;
}

// Those of gpt-oss become [experts, outputs], under the name of their projection.
bool AddBiases(const std::string& experts, std::string_view part, const StoredTensor& biases,
               Checkpoint& result) {
  if (biases.shape.size() != 2) return false;
  if (part == "down_proj_bias") return result.emplace(experts + "down_proj.bias", biases).second;
  if (part != "gate_up_proj_bias" || biases.shape[1] % 2 != 0) return false;
  for (uint64_t first = 0; const char* name : {"gate_proj.bias", "up_proj.bias"})
    result[experts + name] =
        Transposed(RowsOf(Transposed(biases), first++, biases.shape[1] / 2, 2));
  return true;
}

}  // namespace

StoredTensor RowsOf(StoredTensor tensor, uint64_t first, uint64_t count, uint64_t step) {
  const uint64_t size = tensor.row_bytes();
  if (step == 1 && !tensor.view) {
    tensor.offset += first * size;
  } else {
    tensor.view = [=, whole = tensor](uint64_t from, MutableBytes rows) -> absl::Status {
      if (step == 1) return whole.ReadRows(first + from, rows);
      std::vector<std::byte> all(rows.size() * step - (step - 1) * size);
      BERTH_RETURN_IF_ERROR(whole.ReadRows(first + from * step, all));
      for (size_t at = 0; at < rows.size(); at += size)
        std::memcpy(&rows[at], &all[at * step], size);
      return absl::OkStatus();
    };
  }
  tensor.shape[0] = count;
  return tensor;
}

StoredTensor Flattened(StoredTensor stack) {
  stack.shape = {stack.shape[0] * stack.shape[1], stack.shape[2]};
  return stack;
}

StoredTensor MatrixAt(const StoredTensor& stack, uint64_t index) {
  return RowsOf(Flattened(stack), index * stack.shape[1], stack.shape[1]);
}

StoredTensor Transposed(StoredTensor matrix) {
  matrix.view = [whole = matrix](uint64_t first, MutableBytes rows) {
    const std::span values = MutableViewAs<float>(rows);
    return whole.ReadBlock({first, values.size() / whole.shape[0], 0, whole.shape[0]},
                           /*is_transposed=*/true, values);
  };
  matrix.type = BERTH_TYPE_F32;
  std::swap(matrix.shape[0], matrix.shape[1]);
  return matrix;
}

StoredTensor Deinterleaved(StoredTensor tensor, uint64_t run) {
  tensor.view = [run, whole = tensor](uint64_t first, MutableBytes rows) -> absl::Status {
    const uint64_t size = whole.row_bytes();
    for (uint64_t row = first; !rows.empty(); ++row, rows = rows.subspan(size)) {
      const uint64_t within = row % run;
      BERTH_RETURN_IF_ERROR(whole.ReadRows(
          row - within + within % (run / 2) * 2 + within / (run / 2), rows.first(size)));
    }
    return absl::OkStatus();
  };
  return tensor;
}

Checkpoint Unstacked(const Checkpoint& stored) {
  Checkpoint result;
  for (const auto& [name, tensor] : stored) {
    const std::string experts = name.substr(0, name.rfind('.') + 1);
    const std::string_view part = std::string_view(name).substr(experts.size());
    if (tensor.type == 0 || !experts.ends_with(".experts.") ||
        (!AddExperts(stored, experts, part, tensor, result) &&
         !AddBiases(experts, part, tensor, result)))
      result.emplace(name, tensor);
  }
  return result;
}

}  // namespace berth
