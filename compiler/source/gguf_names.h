// What the names of GGUF files say: the type of the weights, and the part of a split model.

#ifndef BERTH_COMPILER_SOURCE_GGUF_NAMES_H_
#define BERTH_COMPILER_SOURCE_GGUF_NAMES_H_

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace berth {

// Whether the name ends as "model-00002-of-00003.gguf" does.
bool IsGgufPart(std::string_view file);
// The name of another part of the same model, counted from 1. `any_part` must pass IsGgufPart().
std::string GgufPartName(std::string_view any_part, int64_t number);

// Those of `files` that are a model or its first part, rather than a projector or a later part.
std::set<std::string> GgufModels(std::set<std::string> files);

// The one of `models` that has `tag` as its path, or as a word of its path. An empty tag matches
// all. Unless exactly one matches, the error is kNotFound, begins with `source`, and lists them.
absl::StatusOr<std::string> ChooseGguf(const std::set<std::string>& models, std::string tag,
                                       std::string_view source);

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_GGUF_NAMES_H_
