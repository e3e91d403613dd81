#include "compiler/source/model_source.h"

#include <algorithm>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {

namespace fs = std::filesystem;

namespace {

// "model-00002-of-00003.gguf"
constexpr size_t kPartSuffixLength = 20;

bool IsPart(std::string_view file) {
  return file.size() >= kPartSuffixLength && file.ends_with(".gguf") &&
         file.substr(file.size() - 14, 4) == "-of-";
}

std::string PartName(std::string_view any_part, int64_t number) {
  std::string name(any_part);
  return name.replace(name.size() - kPartSuffixLength + 1, 5, absl::StrFormat("%05d", number));
}

// As a whole word, so that Q4_K is not Q4_K_M, and F16 is not BF16.
bool HasTag(std::string_view file, std::string_view tag) {
  const std::vector<std::string_view> words = absl::StrSplit(file, absl::ByAnyChar("-./"));
  const std::string spaced = absl::StrCat("-", absl::StrJoin(words, "-"), "-");
  return file == tag || absl::StrContainsIgnoreCase(spaced, absl::StrCat("-", tag, "-"));
}

}  // namespace

absl::StatusOr<ModelSource> ModelSource::Open(const std::string& name, Progress progress) {
  ModelSource source;
  source.folder_ = source.name_ = name;
  if (IsFolder(name)) {
    std::vector<std::string> files;
    std::error_code error;
    for (fs::directory_iterator next(name, error), end; next != end; next.increment(error)) {
      if (next->path().extension() == ".gguf") files.push_back(next->path().filename());
    }
    if (!files.empty() && !Exists(source.folder_ / "config.json"))
      BERTH_RETURN_IF_ERROR(source.ChooseGguf(std::move(files), ""));
    return source;
  }
  if (Exists(name)) {
    source.gguf_file_ = source.folder_.filename();
    source.folder_ = source.folder_.parent_path();
    return source;
  }
  const std::pair<std::string, std::string> parts = absl::StrSplit(name, absl::MaxSplits(':', 1));
  const auto& [id, tag] = parts;
  if (!HubModel::IsId(id) || id.ends_with(".calbin") || id.ends_with(".gguf")) {
    return Error(absl::StatusCode::kNotFound, Quoted(name), " does not exist");
  }
  BERTH_ASSIGN_OR_RETURN(source.hub_,
                         HubModel::Open(id, std::move(progress), /*lists_files=*/id != name));
  if (id != name) BERTH_RETURN_IF_ERROR(source.ChooseGguf(source.hub_->files(), tag));
  return source;
}

absl::Status ModelSource::ChooseGguf(std::vector<std::string> files, const std::string& tag) {
  std::erase_if(files, [](const std::string& file) {
    return !file.ends_with(".gguf") || absl::StrContains(file, "mmproj") ||
           file.starts_with("._") || (IsPart(file) && file != PartName(file, 1));
  });
  std::ranges::sort(files);
  std::vector<std::string> matches = files;
  std::erase_if(matches,
                [&](const std::string& file) { return !tag.empty() && !HasTag(file, tag); });
  if (matches.size() == 1) {
    gguf_file_ = matches[0];
    return absl::OkStatus();
  }
  return Error(absl::StatusCode::kNotFound, Quoted(name_),
               matches.empty() ? " names no GGUF file" : " names several GGUF files",
               files.empty() ? "" : ". Name one of: ",
               Printable(absl::StrJoin(matches.empty() ? files : matches, ", ")), ".");
}

std::optional<std::string> ModelSource::PeekArchitecture() const {
  return hub_ && HubModel::IsId(gguf_file_) ? Gguf::PeekArchitecture(hub_->Peek(gguf_file_))
                                            : std::nullopt;
}

absl::StatusOr<const Gguf*> ModelSource::ReadGguf() {
  if (gguf_) return &*gguf_;
  BERTH_ASSIGN_OR_RETURN(const fs::path path, Require(gguf_file_));
  BERTH_ASSIGN_OR_RETURN(gguf_, Gguf::Open(path));
  if (gguf_->settings["split.no"].Integer(0, 99'999, 0) == 0) return &*gguf_;
  gguf_.reset();
  if (!IsPart(gguf_file_) || gguf_file_ == PartName(gguf_file_, 1))
    return Invalid(Quoted(path.native()), " is a later part of a split model. Name the first.");
  gguf_file_ = PartName(gguf_file_, 1);
  return ReadGguf();
}

absl::StatusOr<Checkpoint> ModelSource::GgufTensors() {
  BERTH_ASSIGN_OR_RETURN(const Gguf* first, ReadGguf());
  Checkpoint tensors = first->tensors;
  const int64_t count = first->settings["split.count"].Integer(0, 99'999, 1);
  BERTH_RETURN_IF_ERROR(first->settings.status());
  if (count > 1 && !IsPart(gguf_file_)) {
    return Invalid(first->name, " is one of ", count,
                   " parts, which are found by their names. Those must end as in -00001-of-",
                   absl::StrFormat("%05d", count), ".gguf.");
  }
  for (int64_t number = 2; number <= count; ++number) {
    BERTH_ASSIGN_OR_RETURN(const auto path, Find(PartName(gguf_file_, number)));
    if (!path) {
      return Error(absl::StatusCode::kNotFound, Quoted(PartName(gguf_file_, number)),
                   " is missing. It is part ", number, " of ", count, ", and belongs beside ",
                   first->name, ".");
    }
    BERTH_ASSIGN_OR_RETURN(Gguf part, Gguf::Open(*path));
    tensors.merge(part.tensors);
    if (!part.tensors.empty() || part.settings["split.no"].Integer(0, 99'999, 0) != number - 1)
      return Invalid(part.name, " is not part ", number, " of ", first->name);
  }
  return tensors;
}

absl::StatusOr<std::optional<fs::path>> ModelSource::Find(const std::string& file) {
  // Names can come from a model's own index, and become paths and URLs. A local GGUF's are the
  // user's.
  if (!HubModel::IsId(file) && (hub_ || !is_gguf())) {
    return Invalid(Quoted(name_), " refers to ", Quoted(file), ", which is not a plain file name");
  }
  std::optional<fs::path> path;
  std::error_code ignored;
  if (hub_) {
    BERTH_ASSIGN_OR_RETURN(path, hub_->Fetch(file));
  } else if (fs::exists(fs::symlink_status(folder_ / file, ignored))) {
    // A broken link counts, so that it is reported and not taken for an absence.
    path = folder_ / file;
  }
  if (path) found_[file] = *path;
  return path;
}

absl::StatusOr<fs::path> ModelSource::Require(const std::string& file) {
  BERTH_ASSIGN_OR_RETURN(const std::optional<fs::path> path, Find(file));
  if (path) return *path;
  return Error(absl::StatusCode::kNotFound, Quoted(name_), " has no ", file);
}

absl::StatusOr<Json> ModelSource::RequireJson(const std::string& file) {
  BERTH_ASSIGN_OR_RETURN(const fs::path path, Require(file));
  return Json::Read(path);
}

absl::StatusOr<Json> ModelSource::OptionalJson(const std::string& file) {
  BERTH_ASSIGN_OR_RETURN(const std::optional<fs::path> path, Find(file));
  return path ? Json::Read(*path) : Json::Parse("{}", file);
}

std::string ModelSource::Fingerprint() const {
  std::string fingerprint;
  std::error_code ignored;
  for (const auto& [file, path] : found_) {
    absl::StrAppend(
        &fingerprint, file, "\n", fs::canonical(path, ignored).native(), "\n",
        fs::file_size(path, ignored), "\n",
        static_cast<int64_t>(fs::last_write_time(path, ignored).time_since_epoch().count()), "\n");
  }
  return fingerprint;
}

}  // namespace berth
