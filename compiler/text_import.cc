#include "compiler/text_import.h"

#include <optional>
#include <set>

#include "base/status.h"
#include "compiler/chat_import.h"
#include "compiler/gguf_import.h"
#include "compiler/tokenizer_import.h"
#include "text/tokenizer_gguf.h"

namespace berth {
namespace {

std::optional<int32_t> FindAddedToken(const text_model::Tokenizer& tokenizer,
                                      std::string_view text) {
  for (const text_model::AddedToken& token : tokenizer.added_tokens()) {
    if (tokenizer.tokens(token.id()) == text) return token.id();
  }
  return std::nullopt;
}

absl::StatusOr<std::set<int32_t>> ReadStopTokens(ModelSource& source) {
  std::set<int32_t> tokens;
  for (const char* file : {"config.json", "generation_config.json"}) {
    BERTH_ASSIGN_OR_RETURN(const Json config, source.OptionalJson(file));
    const Json ids = config["eos_token_id"].present() ? config["eos_token_id"]
                                                      : config["text_config"]["eos_token_id"];
    for (const Json& id : ids.is_array() ? ids.Elements() : std::vector{ids}) {
      if (id.present()) tokens.insert(static_cast<int32_t>(id.Integer(-1, INT32_MAX)));
    }
    BERTH_RETURN_IF_ERROR(config.status());
  }
  return tokens;
}

absl::Status ReadFolder(ModelSource& source, text_model::TextModel& model,
                        std::set<int32_t>& stop_tokens) {
  BERTH_ASSIGN_OR_RETURN(stop_tokens, ReadStopTokens(source));
  BERTH_ASSIGN_OR_RETURN(std::optional<FolderTokenizer> tokenizer, ImportFolderTokenizer(source));
  if (!tokenizer) return absl::OkStatus();
  *model.mutable_tokenizer() = std::move(tokenizer->spec);
  if (const auto id = FindAddedToken(model.tokenizer(), tokenizer->special_tokens["eos_token"]))
    stop_tokens.insert(*id);
  return ImportChatTemplate(source, tokenizer->special_tokens, model);
}

absl::Status ReadGguf(ModelSource& source, text_model::TextModel& model,
                      std::set<int32_t>& stop_tokens) {
  BERTH_ASSIGN_OR_RETURN(const Gguf* gguf, source.ReadGguf());
  const Json& settings = gguf->settings;
  const GgufVocabulary vocabulary = VocabularyOf(*gguf);
  stop_tokens = GgufStopTokens(settings, vocabulary);
  const std::string kind = settings["tokenizer.ggml.model"].String("none");
  if (kind == "none" || kind == "no_vocab") return settings.status();
  BERTH_ASSIGN_OR_RETURN(*model.mutable_tokenizer(), ImportTokenizer(settings, vocabulary));
  ImportGgufChatTemplate(settings, vocabulary.tokens, model);
  return settings.status();
}

}  // namespace

absl::StatusOr<text_model::TextModel> ImportTextModel(ModelSource& source) {
  text_model::TextModel model;
  std::set<int32_t> stop_tokens;
  BERTH_RETURN_IF_ERROR((source.is_gguf() ? ReadGguf : ReadFolder)(source, model, stop_tokens));
  if (const auto end = FindEndOfTurn(model)) stop_tokens.insert(*end);
  // In gpt-oss's format, this ends each message of an answer, and the first is only its reasoning.
  if (FindAddedToken(model.tokenizer(), "<|return|>") &&
      FindAddedToken(model.tokenizer(), "<|call|>"))
    stop_tokens.erase(FindAddedToken(model.tokenizer(), "<|end|>").value_or(-1));
  model.mutable_stop_tokens()->Add(stop_tokens.lower_bound(0), stop_tokens.end());
  return model;
}

}  // namespace berth
