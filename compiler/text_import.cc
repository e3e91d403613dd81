#include "compiler/text_import.h"

#include <optional>
#include <set>

#include "base/byte_size.h"
#include "base/status.h"
#include "base/text_file.h"
#include "base/utf8.h"
#include "compiler/gguf_import.h"
#include "compiler/tokenizer_import.h"
#include "text/chat.h"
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
    const Json ids = config["eos_token_id"];
    for (const Json& id : ids.is_array() ? ids.Elements() : std::vector{ids}) {
      if (id.present()) tokens.insert(static_cast<int32_t>(id.Integer(-1, INT32_MAX)));
    }
    BERTH_RETURN_IF_ERROR(config.status());
  }
  return tokens;
}

// A file of its own comes first. Empty if there is no template.
absl::StatusOr<std::string> ReadChatTemplate(ModelSource& source, const Json& tokenizer_config) {
  BERTH_ASSIGN_OR_RETURN(const auto path, source.Find("chat_template.jinja"));
  if (path) {
    return ReadTextFile(*path, kMiB);
  }
  BERTH_ASSIGN_OR_RETURN(const Json own, source.OptionalJson("chat_template.json"));
  const Json templates = (own["chat_template"].present() ? own : tokenizer_config)["chat_template"];
  if (!templates.is_array()) return templates.String("");
  for (const Json& named : templates.Elements()) {
    if (named["name"].String() == "default") return named["template"].String();
  }
  return "";
}

void AddChat(std::string_view jinja, std::string_view opening, text_model::TextModel& model,
             std::set<int32_t>& stop_tokens) {
  const auto chat = RecognizeChatFormat(jinja, opening);
  if (!chat) return;
  *model.mutable_chat() = *chat;
  if (const auto id = FindAddedToken(model.tokenizer(), EndOfTurnMarker(*chat)))
    stop_tokens.insert(*id);
}

absl::Status ReadFolder(ModelSource& source, text_model::TextModel& model,
                        std::set<int32_t>& stop_tokens) {
  BERTH_ASSIGN_OR_RETURN(stop_tokens, ReadStopTokens(source));
  BERTH_ASSIGN_OR_RETURN(std::optional<FolderTokenizer> tokenizer, ImportFolderTokenizer(source));
  if (!tokenizer) return absl::OkStatus();
  *model.mutable_tokenizer() = std::move(tokenizer->spec);
  BERTH_ASSIGN_OR_RETURN(const Json config, source.OptionalJson("tokenizer_config.json"));
  BERTH_ASSIGN_OR_RETURN(const std::string jinja, ReadChatTemplate(source, config));
  if (const auto id = FindAddedToken(model.tokenizer(), tokenizer->special_tokens["eos_token"]))
    stop_tokens.insert(*id);
  AddChat(jinja, tokenizer->special_tokens["bos_token"], model, stop_tokens);
  return config.status();
}

absl::Status ReadGguf(ModelSource& source, text_model::TextModel& model,
                      std::set<int32_t>& stop_tokens) {
  BERTH_ASSIGN_OR_RETURN(const Gguf* gguf, source.ReadGguf());
  const Json& settings = gguf->settings;
  const auto id = [&](const std::string& role) {
    // Some writers have -1, and others its unsigned form.
    return static_cast<int32_t>(
        settings["tokenizer.ggml." + role + "_token_id"].Integer(-1, UINT32_MAX, -1));
  };
  const GgufVocabulary vocabulary = VocabularyOf(*gguf);
  stop_tokens = GgufStopTokens(settings, vocabulary);
  const std::string kind = settings["tokenizer.ggml.model"].String("none");
  if (kind == "none" || kind == "no_vocab") return settings.status();
  BERTH_ASSIGN_OR_RETURN(*model.mutable_tokenizer(), ImportTokenizer(settings, vocabulary));
  const auto opening = static_cast<size_t>(id("bos"));
  AddChat(settings["tokenizer.chat_template"].String(""),
          opening < vocabulary.tokens.size() && IsValidUtf8(vocabulary.tokens[opening])
              ? vocabulary.tokens[opening]
              : "",
          model, stop_tokens);
  return settings.status();
}

}  // namespace

absl::StatusOr<text_model::TextModel> ImportTextModel(ModelSource& source) {
  text_model::TextModel model;
  std::set<int32_t> stop_tokens;
  BERTH_RETURN_IF_ERROR((source.is_gguf() ? ReadGguf : ReadFolder)(source, model, stop_tokens));
  model.mutable_stop_tokens()->Add(stop_tokens.lower_bound(0), stop_tokens.end());
  return model;
}

}  // namespace berth
