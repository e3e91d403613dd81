#ifndef BERTH_COMPILER_POOLING_IMPORT_H_
#define BERTH_COMPILER_POOLING_IMPORT_H_

#include "absl/status/status.h"
#include "compiler/families/transformer.h"
#include "compiler/source/model_source.h"

namespace berth {

// Reads how sentence-transformers turns this encoder's states into an embedding.
// Without its files, that is their mean.
absl::Status ImportPooling(ModelSource& source, Encoder& encoder);

}  // namespace berth

#endif  // BERTH_COMPILER_POOLING_IMPORT_H_
