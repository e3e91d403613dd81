#include "compiler/source/gguf_names.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

// "-00002-of-00003.gguf"
constexpr size_t kPartSuffixLength = 20;
// As in IQ2_XXS.
constexpr ptrdiff_t kLongestTypeSuffix = 3;

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c); }

// An underscore joins the words of many names, but also those of a type: Q4_K is not Q4_K_M.
bool EndsType(std::string_view rest) {
  if (!rest.starts_with('_')) return rest.empty() || !IsWordCharacter(rest[0]);
  rest.remove_prefix(1);
  return std::ranges::find_if_not(rest, IsWordCharacter) - rest.begin() > kLongestTypeSuffix;
}

// As a whole word, so that F16 is not BF16. Both are in lower case.
bool HasTag(std::string_view file, std::string_view tag) {
  for (size_t at = file.find(tag); at != std::string_view::npos; at = file.find(tag, at + 1)) {
    if ((at == 0 || !IsWordCharacter(file[at - 1])) && EndsType(file.substr(at + tag.size())))
      return true;
  }
  return false;
}

}  // namespace

bool IsGgufPart(std::string_view file) {
  return file.size() >= kPartSuffixLength && file.ends_with(".gguf") &&
         file.substr(file.size() - 14, 4) == "-of-";
}

std::string GgufPartName(std::string_view any_part, int64_t number) {
  std::string name(any_part);
  return name.replace(name.size() - kPartSuffixLength + 1, 5, absl::StrFormat("%05d", number));
}

std::set<std::string> GgufModels(std::set<std::string> files) {
  std::erase_if(files, [](const std::string& file) {
    return !file.ends_with(".gguf") || absl::StrContains(file, "mmproj") ||
           file.starts_with("._") || (IsGgufPart(file) && file != GgufPartName(file, 1));
  });
  return files;
}

absl::StatusOr<std::string> ChooseGguf(const std::set<std::string>& models, std::string tag,
                                       std::string_view source) {
  if (IsGgufPart(tag)) tag = GgufPartName(tag, 1);
  if (models.contains(tag)) return tag;
  absl::AsciiStrToLower(&tag);
  std::vector<std::string> matches;
  std::ranges::copy_if(models, std::back_inserter(matches), [&](const std::string& file) {
    return tag.empty() || HasTag(absl::AsciiStrToLower(file), tag);
  });
  if (matches.size() == 1) return matches[0];
  if (models.empty())
    return Error(absl::StatusCode::kNotFound, Quoted(source), " names no GGUF file.");
  return Error(
      absl::StatusCode::kNotFound, Quoted(source),
      matches.empty() ? " names no GGUF file" : " names several GGUF files", ". Name one of: ",
      Printable(matches.empty() ? absl::StrJoin(models, ", ") : absl::StrJoin(matches, ", ")), ".");
}

}  // namespace berth
