// Gathers a model's tokenizer, stop tokens and chat template from its files.

#ifndef BERTH_COMPILER_TEXT_IMPORT_H_
#define BERTH_COMPILER_TEXT_IMPORT_H_

#include <array>

#include "absl/status/statusor.h"
#include "compiler/source/model_source.h"
#include "proto/text_model.pb.h"

namespace berth {

// All that ImportTextModel() may read besides config.json and the tokenizer. Each is optional.
inline constexpr std::array kTextFiles = {"generation_config.json", "chat_template.jinja",
                                          "chat_template.json",
                                          "additional_chat_templates/tool_use.jinja"};

absl::StatusOr<text_model::TextModel> ImportTextModel(ModelSource& source);

}  // namespace berth

#endif  // BERTH_COMPILER_TEXT_IMPORT_H_
