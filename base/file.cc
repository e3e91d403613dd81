#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>

#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kDefaultMode = 0666;

absl::Status SystemError(std::string_view verb, const fs::path& path) {
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat("cannot ", verb, " ", Quoted(path.native())));
}

fs::path FolderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

fs::path StagingPath(const fs::path& path) {
  static std::atomic<int> counter = 0;
  return FolderOf(path) / absl::StrCat(".berth-", getpid(), "-", counter++, ".part");
}

}  // namespace

absl::StatusOr<File> File::Open(const fs::path& path, int flags) {
  if (path.native().find('\0') != std::string::npos) {
    return Invalid(Quoted(path.native()), " is not a valid path");
  }
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, kDefaultMode);
  if (descriptor < 0) return SystemError("open", path);
  File file(descriptor, path);
  struct stat facts{};
  if (fstat(descriptor, &facts) != 0) return SystemError("examine", path);
  if (!S_ISREG(facts.st_mode)) {
    return Invalid(Quoted(path.native()),
                   S_ISDIR(facts.st_mode) ? " is a folder, not a file" : " is not a regular file");
  }
  return file;
}

absl::StatusOr<File> File::OpenForReading(const fs::path& path) { return Open(path, O_RDONLY); }

absl::StatusOr<File> File::OpenForWriting(const fs::path& path) {
  return Open(path, O_RDWR | O_CREAT);
}

absl::StatusOr<File> File::LockAsOwner(const fs::path& path) {
  BERTH_ASSIGN_OR_RETURN(File file, Open(path, O_RDWR | O_CREAT | O_NOFOLLOW));
  if (flock(file.descriptor_, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return SystemError("lock", path);
    return Error(absl::StatusCode::kFailedPrecondition, "it is in use by process ",
                 Printable(ReadFile(path, 32).value_or("?")));
  }
  BERTH_RETURN_IF_ERROR(file.Resize(0));
  // The id only makes another's refusal clearer. A full disk must not keep the owner from starting.
  file.WriteAt(0, AsBytes(absl::StrCat(getpid()))).IgnoreError();
  return file;
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(path_, other.path_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::StatusOr<uint64_t> File::Size() const {
  struct stat facts{};
  if (fstat(descriptor_, &facts) != 0) return SystemError("examine", path_);
  return facts.st_size;
}

absl::Status File::ReadAt(uint64_t offset, MutableBytes out) const {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return SystemError("read", path_);
    if (count == 0) {
      return Error(absl::StatusCode::kDataLoss, Quoted(path_.native()),
                   " is truncated: it ends before byte ", offset + out.size());
    }
    offset += count;
    out = out.subspan(count);
  }
  return absl::OkStatus();
}

// NOLINTBEGIN(readability-make-member-function-const): these change the file.
absl::Status File::WriteAt(uint64_t offset, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return SystemError("write", path_);
    offset += count;
    bytes = bytes.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status File::Resize(uint64_t size) {
  if (ftruncate(descriptor_, static_cast<off_t>(size)) != 0) return SystemError("write", path_);
  return absl::OkStatus();
}

absl::Status File::Lock() {
  while (flock(descriptor_, LOCK_EX) != 0) {
    if (errno != EINTR) return SystemError("lock", path_);
  }
  return absl::OkStatus();
}
// NOLINTEND(readability-make-member-function-const)

absl::StatusOr<ReplacementFile> ReplacementFile::Create(const fs::path& path) {
  std::error_code ignored;
  if (Exists(path) && !fs::is_regular_file(path, ignored)) {
    return Invalid("cannot write ", Quoted(path.native()), ": it is not a regular file");
  }
  fs::path staging;
  int descriptor = -1;
#ifdef O_TMPFILE
  descriptor = open(FolderOf(path).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, kDefaultMode);
#endif
  if (descriptor < 0) {
    staging = StagingPath(path);
    descriptor = open(staging.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, kDefaultMode);
  }
  if (descriptor < 0) return SystemError("create", path);
  return ReplacementFile(File(descriptor, path), std::move(staging));
}

ReplacementFile::~ReplacementFile() {
  if (!staging_.empty()) unlink(staging_.c_str());
}

absl::Status ReplacementFile::Commit() && {
  const fs::path& path = file_.path();
  if (fsync(file_.descriptor_) != 0) return SystemError("write", path);
  const File folder(open(FolderOf(path).c_str(), O_RDONLY | O_CLOEXEC), FolderOf(path));
  BERTH_RETURN_IF_ERROR(std::move(*this).CommitUnflushed());
  // The rename is durable only once its folder is.
  if (folder.descriptor_ >= 0) fsync(folder.descriptor_);
  return absl::OkStatus();
}

absl::Status ReplacementFile::CommitUnflushed() && {
  const fs::path& path = file_.path();
  if (staging_.empty()) {
    const fs::path staging = StagingPath(path);
    const std::string unnamed = absl::StrCat("/proc/self/fd/", file_.descriptor_);
    if (linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, staging.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      return SystemError("create", path);
    }
    staging_ = staging;
  }
  if (rename(staging_.c_str(), path.c_str()) != 0) return SystemError("replace", path);
  staging_.clear();
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadFile(const fs::path& path, uint64_t limit) {
  BERTH_ASSIGN_OR_RETURN(const File file, File::OpenForReading(path));
  BERTH_ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  if (size > limit) {
    return Invalid(Quoted(path.native()), " has ", size, " bytes, and the limit is ", limit);
  }
  std::string contents(size, '\0');
  BERTH_RETURN_IF_ERROR(file.ReadAt(0, AsMutableBytes(contents)));
  return contents;
}

absl::Status WriteFile(const fs::path& path, std::string_view contents) {
  BERTH_ASSIGN_OR_RETURN(ReplacementFile replacement, ReplacementFile::Create(path));
  BERTH_RETURN_IF_ERROR(replacement.file().WriteAt(0, AsBytes(contents)));
  return std::move(replacement).Commit();
}

absl::Status CreateFolders(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (!error) return absl::OkStatus();
  return absl::ErrnoToStatus(error.value(), "cannot create " + Quoted(path.native()));
}

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool IsFolder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

}  // namespace berth
