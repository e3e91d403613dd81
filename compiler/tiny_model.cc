#include "compiler/tiny_model.h"

#include "absl/strings/str_format.h"
#include "base/testing.h"
#include "compiler/random_checkpoint.h"

namespace berth {

void WriteTinyModel(const std::filesystem::path& folder, uint32_t seed) {
  const std::string config = absl::StrFormat(
      R"({"model_type": "llama", "vocab_size": %d, "max_position_embeddings": %d,
          "hidden_size": 48, "intermediate_size": 70, "num_hidden_layers": 2,
          "num_attention_heads": 6, "num_key_value_heads": 3})",
      kTinyVocabularySize, kTinyContextLength);
  CHECK_OK(WriteRandomCheckpoint(folder, config, seed));
}

std::shared_ptr<const Calbin> TinyCalbin(uint32_t seed, const CompileOptions& options) {
  const std::filesystem::path folder = NewTestFolder();
  WriteTinyModel(folder, seed);
  CHECK_OK(CompileCheckpoint(folder, options, folder / "tiny.calbin"));
  return Must(Calbin::Open(folder / "tiny.calbin"));
}

}  // namespace berth
