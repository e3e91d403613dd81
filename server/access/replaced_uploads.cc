#include "server/access/replaced_uploads.h"

#include <algorithm>
#include <utility>

#include "base/file.h"
#include "base/status.h"
#include "calbin/calbin.h"

namespace berth {

namespace fs = std::filesystem;

ReplacedUploads::Hold::Hold(ReplacedUploads& uploads, fs::path path)
    : uploads_(uploads), path_(std::move(path)) {
  const MutexLock lock(uploads_.mutex_);
  uploads_.held_.insert(path_);
}

ReplacedUploads::Hold::~Hold() {
  const MutexLock lock(uploads_.mutex_);
  uploads_.held_.erase(uploads_.held_.find(path_));
}

bool ReplacedUploads::IsVersion(const fs::path& path) {
  return path.stem().extension() == ".calbin" &&
         path.extension().native().find_first_not_of("0123456789abcdef", 1) == std::string::npos;
}

void ReplacedUploads::Adopt(const fs::path& version) {
  const MutexLock lock(mutex_);
  versions_.insert(version);
}

absl::Status ReplacedUploads::Keep(const fs::path& path) {
  const auto calbin = Calbin::Open(path);
  // A lack of descriptors or memory says nothing of the file.
  if (absl::IsResourceExhausted(calbin.status())) return calbin.status();
  if (!calbin.ok()) return absl::OkStatus();
  const fs::path version = absl::StrCat(path.native(), ".", (*calbin)->digest());
  std::error_code error;
  fs::create_hard_link(path, version, error);
  if (error && error != std::errc::file_exists) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "cannot keep the upload that this one replaces: ", error.message(),
                 ". Delete that one first, or use another name.");
  }
  Adopt(version);
  return absl::OkStatus();
}

void ReplacedUploads::Collect(absl::FunctionRef<std::vector<ModelFile>()> models) {
  // A large file is slow to free. That happens when these close, after the lock is released.
  std::vector<absl::StatusOr<File>> deleted;
  const MutexLock lock(mutex_);
  if (versions_.empty()) return;
  std::set<fs::path> needed(held_.begin(), held_.end());
  std::set<fs::path> served;
  for (const ModelFile& model : models()) {
    if (model.digest.empty()) needed.insert(model.path);
    served.insert({model.path, absl::StrCat(model.path, ".", model.digest)});
  }
  std::erase_if(versions_, [&](const fs::path& version) {
    if (served.contains(version) || needed.contains(version) ||
        needed.contains(fs::path(version).replace_extension()))
      return false;
    deleted.push_back(File::OpenForReading(version));
    std::error_code error;
    fs::remove(version, error);
    return !error;
  });
}

}  // namespace berth
