#ifndef BERTH_COMPILER_EMBEDDER_IMPORT_H_
#define BERTH_COMPILER_EMBEDDER_IMPORT_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/families/model.h"
#include "compiler/source/model_source.h"
#include "proto/text_model.pb.h"

namespace berth {

// What an embedder or a classifier does to a text before the tokenizer's own steps, and after them.
struct TextSettings {
  void ApplyTo(text_model::TextModel& text) const;

  uint32_t max_tokens = 0;  // 0 leaves it to the model's positions.
  bool lowercases = false;
};

// How sentence-transformers turns a text into an embedding with a model's files.
struct Embedder {
  // Writes the settings that act on the text or the result, rather than on the programs.
  void ApplyTo(text_model::TextModel& text) const;

  TextSettings text_settings;
  Pooling pooling;
  std::string prompt;       // Goes before every text.
  uint32_t dimensions = 0;  // 0 keeps all.
};

// Null for a classifier, and for a model that generates text, which is a decoder without
// modules.json. Any other encoder without that file gives the mean of its states. A module, a
// setting or a head that is not implemented is refused by name.
absl::StatusOr<std::optional<Embedder>> ImportEmbedder(ModelSource& source, const Json& config,
                                                       const Model& model);

// Those of a classifier, which sentence-transformers may have saved as a CrossEncoder.
absl::StatusOr<TextSettings> ImportClassifierSettings(ModelSource& source);

}  // namespace berth

#endif  // BERTH_COMPILER_EMBEDDER_IMPORT_H_
