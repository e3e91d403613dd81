// Puts a GGUF file into the terms of transformers, which are those of the families.

#ifndef BERTH_COMPILER_GGUF_IMPORT_H_
#define BERTH_COMPILER_GGUF_IMPORT_H_

#include "absl/status/statusor.h"
#include "compiler/families/transformer.h"
#include "compiler/source/model_source.h"

namespace berth {

struct ImportedGguf {
  Transformer model;
  Checkpoint checkpoint;
};

// An architecture that Berth lacks is refused before the file is downloaded.
absl::StatusOr<ImportedGguf> ImportGguf(ModelSource& source);

}  // namespace berth

#endif  // BERTH_COMPILER_GGUF_IMPORT_H_
