// Files. Every error names the path.

#ifndef BERTH_BASE_FILE_H_
#define BERTH_BASE_FILE_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"

namespace berth {

// An open regular file. It stays the same file when its path is replaced.
// Reads and writes name their offset, so threads may share it.
class File {
 public:
  // Refuses folders, pipes and devices, and never blocks on one.
  static absl::StatusOr<File> OpenForReading(const std::filesystem::path& path);
  // Creates the file if need be, and keeps its contents.
  static absl::StatusOr<File> OpenForWriting(const std::filesystem::path& path);

  // Locks a lock file without waiting, and writes this process's id into it. If another
  // process has it, the error names that one.
  static absl::StatusOr<File> LockAsOwner(const std::filesystem::path& path);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  absl::StatusOr<uint64_t> Size() const;

  // Fills `out`, or fails with kDataLoss if the file ends first.
  absl::Status ReadAt(uint64_t offset, MutableBytes out) const;
  absl::Status WriteAt(uint64_t offset, Bytes bytes);
  absl::Status Resize(uint64_t size);

  // Waits for an advisory lock, held until the file is closed or the process dies.
  absl::Status Lock();

 private:
  friend class ReplacementFile;
  File(int descriptor, std::filesystem::path path)
      : descriptor_(descriptor), path_(std::move(path)) {}
  static absl::StatusOr<File> Open(const std::filesystem::path& path, int flags);

  int descriptor_;
  std::filesystem::path path_;
};

// A file that appears at its path whole or not at all. Until Commit(), whatever
// was there stays. On file systems with unnamed files, not even a killed process
// leaves a partial one behind.
class ReplacementFile {
 public:
  static absl::StatusOr<ReplacementFile> Create(const std::filesystem::path& path);

  ReplacementFile(ReplacementFile&& other) noexcept
      : file_(std::move(other.file_)), staging_(std::exchange(other.staging_, {})) {}
  ~ReplacementFile();

  File& file() { return file_; }
  const File& file() const { return file_; }

  // Flushes to disk and renames into place.
  absl::Status Commit() &&;
  // Only renames. After a crash of the host, the file may have any contents.
  absl::Status CommitUnflushed() &&;

 private:
  ReplacementFile(File file, std::filesystem::path staging)
      : file_(std::move(file)), staging_(std::move(staging)) {}

  File file_;
  std::filesystem::path staging_;  // The name that it has meanwhile, if any.
};

// Fails without reading if the file is larger than `limit` bytes.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, uint64_t limit);

// Writes through a ReplacementFile.
absl::Status WriteFile(const std::filesystem::path& path, std::string_view contents);

absl::Status CreateFolders(const std::filesystem::path& path);

// Both follow links, and are false for a path that cannot be examined.
bool Exists(const std::filesystem::path& path);
bool IsFolder(const std::filesystem::path& path);

}  // namespace berth

#endif  // BERTH_BASE_FILE_H_
