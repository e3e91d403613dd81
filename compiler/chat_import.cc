#include "compiler/chat_import.h"

#include "absl/strings/ascii.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "base/text_file.h"
#include "base/utf8.h"
#include "text/chat/chat_template.h"

namespace berth {
namespace {

void Store(text_model::ChatTemplate spec, const std::map<std::string, std::string>& special_tokens,
           text_model::TextModel& model) {
  if (spec.source().empty()) return;
  for (const auto& [role, text] : special_tokens) {
    if (text.empty() || !IsValidUtf8(text)) continue;
    text_model::ChatTemplate::SpecialToken& token = *spec.add_special_tokens();
    token.set_role(role);
    token.set_text(text);
  }
  *model.mutable_chat_template() = std::move(spec);
}

// Empty if there is no such file.
absl::StatusOr<std::string> ReadTemplateFile(ModelSource& folder, const std::string& name) {
  BERTH_ASSIGN_OR_RETURN(const auto path, folder.Find(name));
  if (!path) return "";
  return ReadTextFile(*path, kMiB);
}

// Files of their own come first.
absl::StatusOr<text_model::ChatTemplate> ReadSources(ModelSource& folder) {
  text_model::ChatTemplate spec;
  BERTH_ASSIGN_OR_RETURN(*spec.mutable_source(), ReadTemplateFile(folder, "chat_template.jinja"));
  if (!spec.source().empty()) {
    BERTH_ASSIGN_OR_RETURN(*spec.mutable_tool_use_source(),
                           ReadTemplateFile(folder, "additional_chat_templates/tool_use.jinja"));
    return spec;
  }
  BERTH_ASSIGN_OR_RETURN(Json file, folder.OptionalJson("chat_template.json"));
  if (!file["chat_template"].present()) {
    BERTH_ASSIGN_OR_RETURN(file, folder.OptionalJson("tokenizer_config.json"));
  }
  const Json templates = file["chat_template"];
  if (templates.is_array()) {
    for (const Json& named : templates.Elements()) {
      const std::string name = named["name"].String();
      if (name == "default") spec.set_source(named["template"].String());
      if (name == "tool_use") spec.set_tool_use_source(named["template"].String());
    }
  } else {
    spec.set_source(templates.String(""));
  }
  BERTH_RETURN_IF_ERROR(file.status());
  return spec;
}

}  // namespace

absl::Status ImportChatTemplate(ModelSource& folder,
                                const std::map<std::string, std::string>& special_tokens,
                                text_model::TextModel& model) {
  BERTH_ASSIGN_OR_RETURN(text_model::ChatTemplate spec, ReadSources(folder));
  Store(std::move(spec), special_tokens, model);
  return absl::OkStatus();
}

void ImportGgufChatTemplate(const Json& settings, std::span<const std::string> tokens,
                            text_model::TextModel& model) {
  std::map<std::string, std::string> special_tokens;
  for (const auto& [role, key] :
       {std::pair("bos", "bos"), {"eos", "eos"}, {"unk", "unknown"}, {"pad", "padding"}}) {
    const auto id = static_cast<size_t>(
        settings[absl::StrCat("tokenizer.ggml.", key, "_token_id")].Integer(-1, UINT32_MAX, -1));
    if (id < tokens.size()) special_tokens[absl::StrCat(role, "_token")] = tokens[id];
  }
  text_model::ChatTemplate spec;
  spec.set_source(settings["tokenizer.chat_template"].String(""));
  spec.set_tool_use_source(settings["tokenizer.chat_template.tool_use"].String(""));
  Store(std::move(spec), special_tokens, model);
}

std::optional<int32_t> FindEndOfTurn(const text_model::TextModel& model) {
  if (!model.has_chat_template()) return std::nullopt;
  const std::string text = ChatTemplate(model.chat_template()).TextAfterAnswer();
  const std::string_view rest = absl::StripLeadingAsciiWhitespace(text);
  std::optional<int32_t> longest;
  size_t length = 0;
  for (const text_model::AddedToken& token : model.tokenizer().added_tokens()) {
    const std::string& spelling = model.tokenizer().tokens(token.id());
    if (spelling.size() <= length || !rest.starts_with(spelling)) continue;
    longest = token.id();
    length = spelling.size();
  }
  return longest;
}

}  // namespace berth
