// Finds a model's chat template where transformers and llama.cpp look for it.

#ifndef BERTH_COMPILER_CHAT_IMPORT_H_
#define BERTH_COMPILER_CHAT_IMPORT_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "compiler/source/model_source.h"
#include "proto/text_model.pb.h"

namespace berth {

// Both leave `model` as it is if there is no template. One that Berth cannot parse is stored too,
// so that the model still takes plain prompts, and a chat is told what is wrong.
// `special_tokens` has the text of each by its role: "bos_token".
absl::Status ImportChatTemplate(ModelSource& folder,
                                const std::map<std::string, std::string>& special_tokens,
                                text_model::TextModel& model);
// `tokens` is the file's vocabulary. An error is recorded in `settings`.
void ImportGgufChatTemplate(const Json& settings, std::span<const std::string> tokens,
                            text_model::TextModel& model);

// The added token that the model's template puts after an answer, if there is one.
std::optional<int32_t> FindEndOfTurn(const text_model::TextModel& model);

}  // namespace berth

#endif  // BERTH_COMPILER_CHAT_IMPORT_H_
