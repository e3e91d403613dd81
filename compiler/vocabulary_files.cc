#include "compiler/vocabulary_files.h"

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text_file.h"
#include "base/utf8.h"

namespace berth {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<std::vector<std::string>> ReadLines(const fs::path& path) {
  BERTH_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, Json::kMaxFileBytes));
  if (IsGitLfsPointer(text)) return Invalid(Quoted(path.native()), kGitLfsAdvice);
  std::vector<std::string> lines = absl::StrSplit(text, '\n');
  for (std::string& line : lines) absl::StripTrailingAsciiWhitespace(&line);
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  if (lines.empty()) return Invalid(Quoted(path.native()), " is empty");
  return lines;
}

absl::StatusOr<Json> WithModel(nlohmann::json model, const fs::path& origin) {
  return Json::Parse(nlohmann::json{{"model", std::move(model)}}.dump(), Quoted(origin.native()));
}

}  // namespace

absl::StatusOr<Json> ReadWordPieceFile(const fs::path& path, std::string_view unknown) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<std::string> lines, ReadLines(path));
  nlohmann::json model = {{"type", "WordPiece"}, {"unk_token", unknown}};
  for (size_t id = 0; id < lines.size(); ++id) model["vocab"][lines[id]] = id;
  return WithModel(std::move(model), path);
}

absl::StatusOr<Json> ReadBytePairFiles(const fs::path& vocabulary_path,
                                       const fs::path& merges_path) {
  BERTH_ASSIGN_OR_RETURN(const Json vocabulary, Json::Read(vocabulary_path));
  BERTH_ASSIGN_OR_RETURN(std::vector<std::string> merges, ReadLines(merges_path));
  std::erase_if(
      merges, [](const std::string& line) { return line.empty() || line.starts_with("#version"); });
  nlohmann::json model = {{"type", "BPE"}, {"merges", merges}};
  for (const Json& entry : vocabulary.Members())
    model["vocab"][std::string(entry.name())] = entry.Integer(0, INT32_MAX);
  BERTH_RETURN_IF_ERROR(vocabulary.status());
  return WithModel(std::move(model), merges_path);
}

}  // namespace berth
