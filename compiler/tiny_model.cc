#include "compiler/tiny_model.h"

#include <cmath>
#include <random>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/testing.h"
#include "compiler/families/families.h"

namespace berth {

void WriteTinyModel(const std::filesystem::path& folder, uint32_t seed) {
  const std::string config = absl::StrFormat(
      R"({"model_type": "llama", "vocab_size": %d, "max_position_embeddings": %d,
          "hidden_size": 48, "intermediate_size": 70, "num_hidden_layers": 2,
          "num_attention_heads": 6, "num_key_value_heads": 3})",
      kTinyVocabularySize, kTinyContextLength);
  CHECK_OK(WriteFile(folder / "config.json", config));
  const Transformer model = Must(DescribeModel(Must(Json::Parse(config, "config"))));
  std::vector<Slice> tensors = {model.embedding, model.head, model.final_norm.weight};
  for (const TransformerLayer& layer : model.layers) {
    for (const Affine& part :
         {layer.attention_norm, layer.query, layer.key, layer.value, layer.output, layer.ffn_norm,
          layer.gate.value(), layer.up, layer.down}) {
      tensors.push_back(part.weight);
    }
  }

  std::mt19937 random(seed);
  std::vector<std::string> entries;
  std::vector<float> values;
  for (const Slice& tensor : tensors) {
    const bool is_vector = tensor.storage == Slice::Storage::kVector;
    std::normal_distribution<float> normal(is_vector ? 1 : 0, is_vector ? 0.1F : 0.15F);
    const size_t begin = values.size() * sizeof(float);
    for (uint32_t i = 0; i < tensor.rows * tensor.columns; ++i) values.push_back(normal(random));
    entries.push_back(absl::StrFormat(
        R"("%s": {"dtype": "F32", "shape": [%d%s], "data_offsets": [%d, %d]})", tensor.tensor,
        tensor.rows, is_vector ? "" : absl::StrCat(",", tensor.columns), begin,
        values.size() * sizeof(float)));
  }
  const std::string header = "{" + absl::StrJoin(entries, ",") + "}";
  const std::array<uint64_t, 1> length = {header.size()};
  File file = Must(File::OpenForWriting(folder / "model.safetensors"));
  CHECK_OK(file.WriteAt(0, AsBytes(length)));
  CHECK_OK(file.WriteAt(sizeof(length), AsBytes(header)));
  CHECK_OK(file.WriteAt(sizeof(length) + header.size(), AsBytes(values)));
}

std::shared_ptr<const Calbin> TinyCalbin(uint32_t seed, const CompileOptions& options) {
  const std::filesystem::path folder = NewTestFolder();
  WriteTinyModel(folder, seed);
  CHECK_OK(Compile(folder, options, folder / "tiny.calbin"));
  return Must(Calbin::Open(folder / "tiny.calbin"));
}

}  // namespace berth
