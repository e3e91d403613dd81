#include "compiler/text_import.h"

#include <optional>
#include <set>

#include "base/byte_size.h"
#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"
#include "text/chat.h"
#include "text/tokenizer_json.h"

namespace berth {
namespace {

// A special token is given as its text, or as an object that has it.
std::string TokenText(const Json& token) {
  return token.is_object() ? token["content"].String() : token.String("");
}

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
    BERTH_ASSIGN_OR_RETURN(std::string jinja, ReadFile(*path, kMiB));
    if (!IsValidUtf8(jinja)) return Invalid(Quoted(path->native()), " is not valid UTF-8");
    // Jinja reads every kind of line ending as a newline.
    std::erase(jinja, '\r');
    return jinja;
  }
  BERTH_ASSIGN_OR_RETURN(const Json own, source.OptionalJson("chat_template.json"));
  const Json templates = (own["chat_template"].present() ? own : tokenizer_config)["chat_template"];
  if (!templates.is_array()) return templates.String("");
  for (const Json& named : templates.Elements()) {
    if (named["name"].String() == "default") return named["template"].String();
  }
  return "";
}

}  // namespace

absl::StatusOr<text_model::TextModel> ImportTextModel(ModelSource& source) {
  text_model::TextModel model;
  BERTH_ASSIGN_OR_RETURN(std::set<int32_t> stop_tokens, ReadStopTokens(source));
  BERTH_ASSIGN_OR_RETURN(const auto path, source.Find("tokenizer.json"));
  if (path) {
    BERTH_ASSIGN_OR_RETURN(const Json json, Json::Read(*path));
    BERTH_ASSIGN_OR_RETURN(*model.mutable_tokenizer(), ImportTokenizer(json));
    BERTH_ASSIGN_OR_RETURN(const Json config, source.OptionalJson("tokenizer_config.json"));
    BERTH_ASSIGN_OR_RETURN(const std::string jinja, ReadChatTemplate(source, config));
    if (const auto id = FindAddedToken(model.tokenizer(), TokenText(config["eos_token"]))) {
      stop_tokens.insert(*id);
    }
    if (const auto chat = RecognizeChatFormat(jinja, TokenText(config["bos_token"]))) {
      *model.mutable_chat() = *chat;
      if (const auto id = FindAddedToken(model.tokenizer(), EndOfTurnMarker(*chat))) {
        stop_tokens.insert(*id);
      }
    }
    BERTH_RETURN_IF_ERROR(config.status());
  }
  stop_tokens.erase(-1);
  model.mutable_stop_tokens()->Add(stop_tokens.begin(), stop_tokens.end());
  return model;
}

}  // namespace berth
