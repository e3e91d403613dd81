#include "server/access/credentials.h"

#include <algorithm>
#include <array>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/byte_size.h"
#include "base/file.h"
#include "base/json.h"
#include "base/sha.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

constexpr std::array<std::string_view, 3> kRoleNames = {"read-only", "inference", "admin"};
constexpr std::array<std::string_view, 6> kKeys = {"name",  "role",         "owner",
                                                   "token", "token_sha256", "certificate"};
using Fields = std::map<std::string, std::string>;

// Json's own complaints would show the values.
absl::StatusOr<Fields> FieldsOf(const Json& entry) {
  if (!entry.is_object()) return Invalid("it is not an object");
  Fields fields;
  for (const Json& member : entry.Members()) {
    if (std::ranges::count(kKeys, member.name()) == 0)
      return Invalid("it has the unknown key ", Quoted(member.name()));
    if (!member.is_string() || member.String().empty())
      return Invalid(Quoted(member.name()), " must be a string, and not empty");
    fields.emplace(member.name(), member.String());
  }
  if (fields.count("token") + fields.count("token_sha256") + fields.count("certificate") != 1) {
    return Invalid("it needs one of token, token_sha256 and certificate");
  }
  return fields;
}

absl::StatusOr<Caller> CallerOf(Fields fields) {
  const auto* role = std::ranges::find(kRoleNames, fields["role"]);
  if (role == kRoleNames.end()) return Invalid("its role must be read-only, inference or admin");
  if (fields["name"].empty()) return Invalid("it needs a name");
  Caller caller = {fields["name"], static_cast<Role>(role - kRoleNames.begin())};
  if (fields.contains("owner")) caller.owner = fields["owner"];
  return caller;
}

absl::StatusOr<std::string> TokenHashOf(const Fields& fields) {
  if (const auto token = fields.find("token"); token != fields.end()) {
    if (token->second.size() < Credentials::kShortestToken ||
        !std::ranges::all_of(token->second, absl::ascii_isgraph)) {
      return Invalid("its token needs at least ", Credentials::kShortestToken,
                     " ASCII characters, and no space");
    }
    return Sha256Hex(token->second);
  }
  std::string hash = absl::AsciiStrToLower(fields.at("token_sha256"));
  if (hash.size() != 64 || !std::ranges::all_of(hash, absl::ascii_isxdigit))
    return Invalid("token_sha256 must be 64 hexadecimal digits");
  if (hash == Sha256Hex("")) return Invalid("token_sha256 is the hash of an empty token");
  return hash;
}

}  // namespace

std::string_view NameOf(Role role) { return kRoleNames[static_cast<size_t>(role)]; }

absl::StatusOr<Credentials> Credentials::Read(const std::filesystem::path& path) {
  const std::string file = Quoted(path.native());
  BERTH_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, 16 * kMiB));
  const absl::StatusOr<Json> root = Json::Parse(text, file);
  // The parser goes on to quote what it last read.
  if (!root.ok())
    return Invalid(root.status().message().substr(0, root.status().message().find("; last read")));
  if (!(*root)["credentials"].is_array() || root->Members().size() != 1) {
    return Invalid(file, " must have one key, credentials, which is a list");
  }
  Credentials result;
  std::set<std::string> names;
  const auto add = [&](const Json& entry) {
    BERTH_ASSIGN_OR_RETURN(const Fields fields, FieldsOf(entry));
    BERTH_ASSIGN_OR_RETURN(const Caller caller, CallerOf(fields));
    if (!names.insert(caller.name).second) return Invalid("an earlier one has its name");
    const bool is_certificate = fields.contains("certificate");
    BERTH_ASSIGN_OR_RETURN(const std::string key,
                           is_certificate ? fields.at("certificate") : TokenHashOf(fields));
    const bool is_new = (is_certificate ? result.by_certificate_ : result.by_token_hash_)
                            .emplace(key, caller)
                            .second;
    return is_new ? absl::OkStatus() : Invalid("an earlier one has its token or certificate");
  };
  for (const Json& entry : (*root)["credentials"].Elements()) {
    const std::string place = absl::StrCat(file, ", credential ", names.size() + 1);
    BERTH_RETURN_IF_ERROR(Annotate(add(entry), place));
  }
  return result;
}

absl::StatusOr<Caller> Credentials::Identify(const Evidence& evidence) const {
  const auto refuse = [](const auto&... why) {
    return Error(absl::StatusCode::kUnauthenticated, why...);
  };
  if (evidence.authorization) {
    constexpr std::string_view kScheme = "Bearer ";
    const std::string_view header = *evidence.authorization;
    if (!absl::StartsWithIgnoreCase(header, kScheme))
      return refuse("the authorization must be `Bearer TOKEN`");
    const auto found =
        by_token_hash_.find(Sha256Hex(absl::StripAsciiWhitespace(header.substr(kScheme.size()))));
    if (found == by_token_hash_.end()) return refuse("the token is not one that this server knows");
    return found->second;
  }
  if (evidence.certificate) {
    const auto found = by_certificate_.find(*evidence.certificate);
    if (found == by_certificate_.end())
      return refuse("the certificate of ", Quoted(*evidence.certificate),
                    " has no role on this server");
    return found->second;
  }
  if (evidence.is_on_socket) return Caller{.role = Role::kAdmin};
  return refuse(
      "this server needs a credential: a bearer token (BERTH_TOKEN), or a client certificate");
}

}  // namespace berth
