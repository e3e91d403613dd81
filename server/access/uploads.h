#ifndef BERTH_SERVER_ACCESS_UPLOADS_H_
#define BERTH_SERVER_ACCESS_UPLOADS_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/byte_size.h"
#include "base/file.h"

namespace berth {

struct Upload {
  std::string name;
  uint64_t size = 0;
};

struct UploadPart {
  std::string_view data;
  std::string_view sha256;  // Of the whole file, in any one part.
};

// Gives the next part, or null at the end.
using UploadSource = std::function<std::optional<UploadPart>()>;

// The calbins that clients have sent, in a folder for each owner. Thread-safe.
class Uploads {
 public:
  using Owner = std::optional<std::string>;

  struct Options {
    std::filesystem::path folder;
    uint64_t file_limit = 32 * kGiB;
    uint64_t quota = 128 * kGiB;  // For all files, those on their way included.
  };

  // Takes the folder for this process, and clears away what a killed one left.
  static absl::StatusOr<std::unique_ptr<Uploads>> Open(Options options);

  const std::filesystem::path& folder() const { return options_.folder; }
  std::filesystem::path FolderOf(const Owner& owner) const;
  // `name` must have passed CheckName().
  std::filesystem::path PathOf(const Owner& owner, const std::string& name) const;

  // Refuses what cannot fit before it reads a part. On any failure, nothing has changed.
  absl::Status Receive(const Owner& owner, const Upload& upload, const UploadSource& source);
  std::vector<Upload> List(const Owner& owner) const;
  absl::StatusOr<Upload> Delete(const Owner& owner, const std::string& name) const;

 private:
  Uploads(Options options, File lock) : options_(std::move(options)), lock_(std::move(lock)) {}
  absl::Status Reserve(uint64_t size);

  const Options options_;
  const File lock_;
  std::mutex mutex_;
  uint64_t arriving_bytes_ = 0;  // Guarded by mutex_.
};

}  // namespace berth

#endif  // BERTH_SERVER_ACCESS_UPLOADS_H_
