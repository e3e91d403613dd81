// Puts a GGUF file into the terms of transformers, which are those of the families.

#ifndef BERTH_COMPILER_GGUF_IMPORT_H_
#define BERTH_COMPILER_GGUF_IMPORT_H_

#include "absl/status/statusor.h"
#include "compiler/families/model.h"
#include "compiler/source/model_source.h"
#include "text/tokenizer_gguf.h"

namespace berth {

struct ImportedGguf {
  Model model;
  Checkpoint checkpoint;
};

// An architecture, a setting, a type or a tokenizer that Berth lacks is refused from the file's
// header, before the rest is downloaded.
absl::StatusOr<ImportedGguf> ImportGguf(ModelSource& source);

// Views of the header's lists.
GgufVocabulary VocabularyOf(const Gguf& gguf);

}  // namespace berth

#endif  // BERTH_COMPILER_GGUF_IMPORT_H_
