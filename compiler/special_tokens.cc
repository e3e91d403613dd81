#include "compiler/special_tokens.h"

#include <algorithm>
#include <array>
#include <set>

#include "absl/strings/numbers.h"
#include "base/status.h"

namespace berth {
namespace {

using Token = TokenizerChanges::Token;

// A token that is new gets the next id, so the order matters. Other roles follow these.
constexpr std::array<std::string_view, 7> kUsualRoles = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};

// The tokens that have a role, and those that are only listed as special.
struct NamedTokens {
  // A token is given as its text, or as an object that has it.
  static Token Special(const Json& json) {
    if (!json.is_object()) return {.content = json.String(), .special = true};
    Token token = ReadAddedToken(json, /*is_special=*/true);
    token.special = true;
    return token;
  }

  void Read(const Json& file) {
    for (const Json& member : file.Members()) {
      const std::string key(member.name());
      if (key == "extra_special_tokens" || key == "additional_special_tokens") {
        ReadExtras(member);
      } else if (key.ends_with("_token") && (member.is_string() || member.is_object())) {
        roles[key] = Special(member);
      } else if (!member.present()) {
        roles.erase(key);
      }
    }
  }

  void ReadExtras(const Json& list) {
    if (list.is_object()) {
      for (const Json& entry : list.Members()) roles[std::string(entry.name())] = Special(entry);
    } else {
      for (const Json& entry : list.Elements()) extras.push_back(Special(entry));
    }
  }

  std::vector<Token> InOrder() const {
    std::vector<Token> tokens;
    for (const std::string_view role : kUsualRoles) {
      if (const auto found = roles.find(std::string(role)); found != roles.end())
        tokens.push_back(found->second);
    }
    for (const auto& [role, token] : roles) {
      if (std::ranges::count(kUsualRoles, role) == 0) tokens.push_back(token);
    }
    tokens.insert(tokens.end(), extras.begin(), extras.end());
    return tokens;
  }

  std::map<std::string, Token> roles;
  std::vector<Token> extras;
};

std::map<int64_t, Token> ReadDecoder(const Json& decoder) {
  std::map<int64_t, Token> numbered;
  for (const Json& entry : decoder.Members()) {
    int64_t id = 0;
    if (!absl::SimpleAtoi(entry.name(), &id)) entry.Reject("and its key must be a token's id");
    numbered[id] = ReadAddedToken(entry, entry["special"].Bool(false));
    numbered[id].overrides = true;
  }
  return numbered;
}

absl::StatusOr<std::map<int64_t, Token>> ReadOlderFiles(ModelSource& source, NamedTokens& named) {
  BERTH_ASSIGN_OR_RETURN(const Json roles, source.OptionalJson("special_tokens_map.json"));
  named.Read(roles);
  BERTH_RETURN_IF_ERROR(roles.status());
  std::set<std::string> special;
  for (const Token& token : named.InOrder()) special.insert(token.content);

  BERTH_ASSIGN_OR_RETURN(const Json added, source.OptionalJson("added_tokens.json"));
  std::map<int64_t, Token> numbered;
  for (const Json& entry : added.Members()) {
    const std::string content(entry.name());
    numbered[entry.Integer(0, INT32_MAX)] = {.content = content,
                                             .special = special.contains(content),
                                             .normalized = !special.contains(content)};
  }
  BERTH_RETURN_IF_ERROR(added.status());
  return numbered;
}

}  // namespace

absl::StatusOr<SpecialTokens> SpecialTokens::Read(
    ModelSource& source, const Json& config, const std::map<std::string, std::string>& defaults) {
  NamedTokens named;
  for (const auto& [role, content] : defaults)
    named.roles[role] = {.content = content, .special = true};
  named.Read(config);
  const Json decoder = config["added_tokens_decoder"];
  std::map<int64_t, Token> numbered = ReadDecoder(decoder);
  BERTH_RETURN_IF_ERROR(config.status());
  if (!decoder.present()) {
    BERTH_ASSIGN_OR_RETURN(numbered, ReadOlderFiles(source, named));
  }

  SpecialTokens result;
  std::set<std::string> with_role;
  for (const auto& [role, token] : named.roles)
    with_role.insert(result.by_role[role] = token.content);
  for (auto& [id, token] : numbered) {
    token.special = token.special || with_role.contains(token.content);
    result.by_stated_id[id] = token.content;
    result.tokens.push_back(std::move(token));
  }
  for (Token& token : named.InOrder()) result.tokens.push_back(std::move(token));
  return result;
}

}  // namespace berth
