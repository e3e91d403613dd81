// Turns a GGUF file's keys into the config.json that transformers would have for the model.

#ifndef BERTH_COMPILER_GGUF_CONFIG_H_
#define BERTH_COMPILER_GGUF_CONFIG_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/source/gguf.h"

namespace berth {

// The values of general.architecture that Berth has.
std::vector<std::string_view> GgufArchitectures();

// The tensors that are rotary settings, by name without ".weight".
using RopeFactors = std::map<std::string, std::vector<float>>;

// The file must have one of those architectures. Mistakes are recorded in its settings. Of
// `tensors`, only names and shapes count.
std::string GgufConfig(const Gguf& gguf, const Checkpoint& tensors, const RopeFactors& factors);

}  // namespace berth

#endif  // BERTH_COMPILER_GGUF_CONFIG_H_
