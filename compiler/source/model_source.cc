#include "compiler/source/model_source.h"

#include <system_error>

#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {

namespace fs = std::filesystem;

absl::StatusOr<ModelSource> ModelSource::Open(const std::string& name, Progress progress) {
  ModelSource source;
  source.name_ = name;
  if (IsFolder(name)) return source;
  if (Exists(name)) {
    return Invalid(Quoted(name),
                   " is a file. A source is a hub id, or a folder that holds config.json and "
                   "safetensors weights.");
  }
  if (!HubModel::IsId(name) || name.ends_with(".calbin") || name.ends_with(".gguf")) {
    return Error(absl::StatusCode::kNotFound, Quoted(name), " does not exist");
  }
  BERTH_ASSIGN_OR_RETURN(source.hub_, HubModel::Open(name, std::move(progress)));
  return source;
}

absl::StatusOr<std::optional<fs::path>> ModelSource::Find(const std::string& file) {
  // Names can come from a model's own index, and become paths and URLs.
  if (!HubModel::IsId(file)) {
    return Invalid(Quoted(name_), " refers to ", Quoted(file), ", which is not a plain file name");
  }
  std::optional<fs::path> path;
  std::error_code ignored;
  if (hub_) {
    BERTH_ASSIGN_OR_RETURN(path, hub_->Fetch(file));
  } else if (fs::exists(fs::symlink_status(fs::path(name_) / file, ignored))) {
    // A broken link counts, so that it is reported and not taken for an absence.
    path = fs::path(name_) / file;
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
    absl::StrAppend(&fingerprint, file, "\n", fs::canonical(path, ignored).native(), "\n",
                    fs::file_size(path, ignored), "\n",
                    fs::last_write_time(path, ignored).time_since_epoch().count(), "\n");
  }
  return fingerprint;
}

}  // namespace berth
