#include "compiler/source/hub_name.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/http.h"
#include "base/status.h"
#include "base/utf8.h"
#include "compiler/source/hub_settings.h"

namespace berth {
namespace {

// The cache writes "--" for the slash, so an id with one would share another's folder.
bool IsId(std::string_view text) {
  const std::vector<std::string_view> parts = absl::StrSplit(text, '/');
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  return parts.size() <= 2 && !absl::StrContains(text, "--") && !absl::StrContains(text, "..") &&
         std::ranges::all_of(parts, [&](std::string_view part) {
           return !part.empty() && part.size() <= 96 && part[0] != '.' && part[0] != '-' &&
                  std::ranges::all_of(part, is_allowed);
         });
}

// What follows the hub's host, if `text` is an address there.
std::optional<std::string_view> PathOnHub(std::string_view text) {
  if (absl::ConsumePrefix(&text, HubEndpoint() + "/") || absl::ConsumePrefix(&text, "hf://"))
    return text;
  if (!absl::ConsumePrefix(&text, "https://")) absl::ConsumePrefix(&text, "http://");
  for (const char* host : {"huggingface.co/", "www.huggingface.co/", "hf.co/"}) {
    if (absl::ConsumePrefix(&text, host)) return text;
  }
  return std::nullopt;
}

HubName ParseShortForm(std::string_view text) {
  HubName name;
  if (const size_t colon = text.find(':'); colon != std::string_view::npos) {
    name.tag = text.substr(colon + 1);
    text = text.substr(0, colon);
  }
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits('@', 1));
  name.id = parts.first;
  name.revision = parts.second;
  return name;
}

// OWNER/NAME, and perhaps /tree/REVISION/FOLDER, /blob/REVISION/FILE or /resolve/REVISION/FILE.
HubName ParsePage(std::string_view path) {
  const std::vector<std::string_view> words =
      absl::StrSplit(path.substr(0, path.find_first_of("?#")), '/', absl::SkipEmpty());
  const auto is_view = [&](size_t i) {
    return i + 1 < words.size() &&
           (words[i] == "tree" || words[i] == "blob" || words[i] == "resolve");
  };
  const int view = is_view(2) ? 2 : is_view(1) ? 1 : 0;
  if (view == 0) return ParseShortForm(absl::StripSuffix(absl::StrJoin(words, "/"), ".git"));

  // A pull request is refs/pr/NUMBER, with its slashes escaped or not.
  const auto revision = words.begin() + view + 1;
  const auto rest = revision + (*revision == "refs" && words.end() - revision >= 3 ? 3 : 1);
  HubName name = {.id = absl::StrJoin(words.begin(), words.begin() + view, "/"),
                  .revision = UrlDecoded(absl::StrJoin(revision, rest, "/"))};
  const std::string inner = UrlDecoded(absl::StrJoin(rest, words.end(), "/"));
  if (words[view] == "tree") {
    if (!inner.empty()) name.folder = inner + "/";
  } else if (inner.ends_with(".gguf")) {
    name.tag = inner;
  } else {
    name.folder = inner.substr(0, inner.rfind('/') + 1);
  }
  return name;
}

}  // namespace

bool IsInsideFolder(std::string_view path) {
  const std::vector<std::string_view> parts = absl::StrSplit(path, '/');
  return Printable(path) == path && std::ranges::none_of(parts, [](std::string_view part) {
           return part.empty() || part == "." || part == "..";
         });
}

absl::StatusOr<HubName> HubName::Parse(std::string_view text, std::string_view revision) {
  const std::optional<std::string_view> page = PathOnHub(text);
  HubName name = page ? ParsePage(*page) : ParseShortForm(text);
  const bool is_model = IsId(name.id) && !name.id.starts_with("datasets/") &&
                        !name.id.starts_with("spaces/") &&
                        (name.folder.empty() || IsInsideFolder(name.folder + "file"));
  if (page ? !is_model : absl::StrContains(text, "://")) {
    return Invalid(Quoted(text), " is not the address of a model on the hub, which has the form ",
                   Printable(HubEndpoint()), "/OWNER/NAME. For another hub, set HF_ENDPOINT.");
  }
  if (!page && (!is_model || name.id.ends_with(".calbin") || name.id.ends_with(".gguf")))
    return Error(absl::StatusCode::kNotFound, Quoted(text), " does not exist");

  if (!revision.empty() && !name.revision.empty() && revision != name.revision) {
    return Invalid(Quoted(text), " names the revision ", Quoted(name.revision), ", and --revision ",
                   Quoted(revision), ". Give one of them.");
  }
  if (name.revision.empty()) name.revision = revision.empty() ? "main" : revision;
  if (!IsInsideFolder(name.revision))
    return Invalid(Quoted(name.revision), " is not the name of a branch, a tag or a commit");
  return name;
}

}  // namespace berth
