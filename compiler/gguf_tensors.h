#ifndef BERTH_COMPILER_GGUF_TENSORS_H_
#define BERTH_COMPILER_GGUF_TENSORS_H_

#include <string_view>

#include "base/json.h"
#include "compiler/source/checkpoint.h"

namespace berth {

// Gives a GGUF file's tensors the names and the arrangement that families know from transformers.
// `config` is from GgufConfig(), and has been found sound. A tensor that is not known keeps its
// name behind "gguf.", and is later refused as unused.
Checkpoint RenameGgufTensors(std::string_view architecture, const Json& config,
                             const Checkpoint& tensors);

}  // namespace berth

#endif  // BERTH_COMPILER_GGUF_TENSORS_H_
