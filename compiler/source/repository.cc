#include "compiler/source/repository.h"

#include <system_error>

#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {

namespace fs = std::filesystem;

absl::StatusOr<std::set<std::string>> Repository::Files() {
  std::set<std::string> files;
  if (hub_) {
    BERTH_ASSIGN_OR_RETURN(const std::set<std::string> all, hub_->Files());
    for (const std::string& file : all) {
      if (file.starts_with(prefix_)) files.insert(file.substr(prefix_.size()));
    }
    return files;
  }
  std::error_code error;
  for (fs::directory_iterator next(folder_, error), end; next != end; next.increment(error))
    files.insert(next->path().filename());
  return files;
}

absl::StatusOr<bool> Repository::Has(const std::string& file) {
  if (hub_) {
    BERTH_ASSIGN_OR_RETURN(const HubModel::Presence presence, hub_->Look(prefix_ + file));
    if (presence == HubModel::Presence::kUnknown) unconfirmed_.insert(file);
    return presence == HubModel::Presence::kPresent;
  }
  // A broken link counts, so that it is reported and not taken for an absence.
  std::error_code error;
  const fs::path path = folder_ / file;
  const fs::file_status status = fs::symlink_status(path, error);
  if (fs::status_known(status)) return fs::exists(status);
  return absl::ErrnoToStatus(error.value(), "cannot look for " + Quoted(path.native()));
}

absl::StatusOr<std::optional<fs::path>> Repository::Find(const std::string& file) {
  BERTH_ASSIGN_OR_RETURN(const bool exists, Has(file));
  if (!exists) return std::nullopt;
  fs::path path = folder_ / file;
  if (hub_) {
    BERTH_ASSIGN_OR_RETURN(path, hub_->Fetch(prefix_ + file));
  }
  return found_[file] = path;
}

absl::StatusOr<std::optional<uint64_t>> Repository::SizeOfDownload(const std::string& file) {
  if (!hub_ || Exists(hub_->snapshot() / (prefix_ + file))) return std::nullopt;
  return Annotate(hub_->Size(prefix_ + file), "cannot download " + file);
}

std::string Repository::Fingerprint() const {
  std::string fingerprint = hub_ ? (hub_->snapshot() / prefix_).native() : "";
  for (const auto& [file, path] : found_)
    absl::StrAppend(&fingerprint, file, "\n", FingerprintOf(path));
  return fingerprint;
}

std::string FingerprintOf(const fs::path& path) {
  std::error_code ignored;
  return absl::StrCat(
      fs::canonical(path, ignored).native(), "\n", fs::file_size(path, ignored), "\n",
      static_cast<int64_t>(fs::last_write_time(path, ignored).time_since_epoch().count()), "\n");
}

}  // namespace berth
