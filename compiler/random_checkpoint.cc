#include "compiler/random_checkpoint.h"

#include <array>
#include <random>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/file.h"
#include "base/status.h"
#include "compiler/families/families.h"

namespace berth {
namespace {

std::string ShapeOf(const Slice& slice) {
  if (slice.storage == Slice::Storage::kVector) return absl::StrCat(slice.tensor_rows);
  return slice.storage == Slice::Storage::kMatrix
             ? absl::StrCat(slice.tensor_rows, ",", slice.tensor_columns)
             : absl::StrCat(slice.tensor_columns, ",", slice.tensor_rows);
}

}  // namespace

absl::Status WriteRandomCheckpoint(const std::filesystem::path& folder, std::string_view config,
                                   uint32_t seed) {
  BERTH_ASSIGN_OR_RETURN(const Json json, Json::Parse(config, "the config"));
  BERTH_ASSIGN_OR_RETURN(Model model, DescribeModel(json));
  if (model.ties_head) model.head = model.embedding;
  BERTH_ASSIGN_OR_RETURN(const std::vector<ModelTensor> tensors, TensorsOf(model));
  std::mt19937 random(seed);
  std::vector<std::string> entries;
  std::vector<float> values;
  for (const auto& [slice, is_gain] : tensors) {
    std::normal_distribution<float> normal(is_gain ? 1 : 0,
                                           slice.storage == Slice::Storage::kVector ? 0.1F : 0.15F);
    const size_t begin = AsBytes(values).size();
    for (uint32_t i = 0; i < slice.tensor_rows * slice.tensor_columns; ++i)
      values.push_back(normal(random));
    entries.push_back(
        absl::StrFormat(R"("%s": {"dtype": "F32", "shape": [%s], "data_offsets": [%d, %d]})",
                        slice.tensor, ShapeOf(slice), begin, AsBytes(values).size()));
  }
  const std::string header = "{" + absl::StrJoin(entries, ",") + "}";
  const std::array<uint64_t, 1> length = {header.size()};
  BERTH_RETURN_IF_ERROR(WriteFile(folder / "config.json", config));
  BERTH_ASSIGN_OR_RETURN(File file, File::OpenForWriting(folder / "model.safetensors"));
  BERTH_RETURN_IF_ERROR(file.Resize(0));  // An earlier checkpoint may have been longer.
  BERTH_RETURN_IF_ERROR(file.WriteAt(0, AsBytes(length)));
  BERTH_RETURN_IF_ERROR(file.WriteAt(sizeof(length), AsBytes(header)));
  return file.WriteAt(sizeof(length) + header.size(), AsBytes(values));
}

}  // namespace berth
