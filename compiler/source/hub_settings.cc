#include "compiler/source/hub_settings.h"

#include <algorithm>
#include <initializer_list>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "base/byte_size.h"
#include "base/file.h"
#include "base/host.h"
#include "base/status.h"
#include "base/text_file.h"
#include "base/utf8.h"

namespace berth {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kDefaultTimeout(120);
constexpr std::chrono::seconds kLongestTimeout = std::chrono::hours(24);

// Later names are older ones.
std::optional<std::string> FirstSet(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (auto value = EnvironmentVariable(name)) return value;
  }
  return std::nullopt;
}

bool IsOn(std::initializer_list<const char*> names) {
  const std::string value = absl::AsciiStrToUpper(FirstSet(names).value_or(""));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

// Expands a leading ~, and $NAME and ${NAME} where they are set. Service files and container
// manifests pass those on as they are.
fs::path Expanded(std::string path) {
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, "$HOME");
  for (size_t at = path.find('$'); at != std::string::npos; at = path.find('$', at)) {
    const size_t braces = path[at + 1] == '{' ? 1 : 0;
    const size_t start = at + 1 + braces;
    size_t end = start;
    while (absl::ascii_isalnum(path[end]) || path[end] == '_') ++end;
    const auto value = EnvironmentVariable(path.substr(start, end - start).c_str());
    if (!value || (braces > 0 && path[end] != '}')) {
      at = end;
      continue;
    }
    path.replace(at, end + braces - at, *value);
    at += value->size();
  }
  return path;
}

std::string Cleaned(std::string_view token) {
  return absl::StrReplaceAll(absl::StripAsciiWhitespace(token), {{"\r", ""}, {"\n", ""}});
}

absl::StatusOr<std::string> ReadToken(const fs::path& home) {
  if (IsOn({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string token = Cleaned(FirstSet({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}).value_or(""));
  const fs::path path = Expanded(EnvironmentVariable("HF_TOKEN_PATH").value_or(home / "token"));
  if (!token.empty() || !Exists(path)) return token;
  BERTH_ASSIGN_OR_RETURN(token, Annotate(ReadTextFile(path, 64 * kKiB), "the hub's token"));
  return Cleaned(token);
}

absl::StatusOr<std::chrono::seconds> ReadTimeout(const char* name) {
  const std::optional<std::string> text = EnvironmentVariable(name);
  int64_t seconds = 0;
  if (text && (!absl::SimpleAtoi(*text, &seconds) || seconds < 0))
    return Invalid(name, " is ", Quoted(*text), ", and must be a whole number of seconds");
  return seconds > 0 ? std::min(std::chrono::seconds(seconds), kLongestTimeout) : kDefaultTimeout;
}

}  // namespace

std::string HubEndpoint() {
  std::string endpoint = EnvironmentVariable("HF_ENDPOINT").value_or("https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return endpoint;
}

absl::StatusOr<HubSettings> HubSettings::FromEnvironment() {
  const fs::path home =
      Expanded(EnvironmentVariable("HF_HOME").value_or(UserCacheFolder() / "huggingface"));
  HubSettings settings = {
      .endpoint = HubEndpoint(),
      .cache = Expanded(FirstSet({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}).value_or(home / "hub")),
      .offline = IsOn({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})};
  if (settings.offline) return settings;
  BERTH_ASSIGN_OR_RETURN(settings.token, ReadToken(home));
  BERTH_ASSIGN_OR_RETURN(settings.metadata_timeout, ReadTimeout("HF_HUB_ETAG_TIMEOUT"));
  BERTH_ASSIGN_OR_RETURN(settings.download_timeout, ReadTimeout("HF_HUB_DOWNLOAD_TIMEOUT"));
  return settings;
}

}  // namespace berth
