#ifndef BERTH_SERVER_ACCESS_UPLOADS_H_
#define BERTH_SERVER_ACCESS_UPLOADS_H_

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/byte_size.h"
#include "base/file.h"
#include "base/mutex.h"
#include "server/access/replaced_uploads.h"

namespace berth {

struct Upload {
  std::string name;
  uint64_t size = 0;
};

struct UploadPart {
  std::string_view data;
  std::string_view sha256;  // Of the whole file, in any one part.
};

// An upload on its way. It has its announced size of the owner's quota until it is destroyed, and
// changes nothing unless Commit() succeeds. After an error, destroy it. Not thread-safe.
class IncomingUpload {
 public:
  using Time = std::chrono::steady_clock::time_point;

  // What must arrive within each Uploads::Options::timeout, so that a trickle counts as a stall.
  static constexpr uint64_t kLeastProgressBytes = 64 << 10;

  virtual ~IncomingUpload() = default;

  virtual const Upload& upload() const = 0;
  virtual absl::Status Add(const UploadPart& part, Time now) = 0;
  // Fails with kDeadlineExceeded if the upload has stalled.
  virtual absl::Status CheckProgress(Time now) const = 0;
  // Checks the size and the hash, and replaces any upload of its name.
  virtual absl::Status Commit() = 0;
};

// The calbins that clients have sent, in a folder for each owner. Thread-safe.
class Uploads {
 public:
  using Owner = std::optional<std::string>;

  struct Options {
    std::filesystem::path folder;
    uint64_t file_limit = 32 * kGiB;
    // For each owner's files, with those on their way and the replaced ones that are kept.
    uint64_t quota = 128 * kGiB;
    std::chrono::milliseconds timeout = std::chrono::seconds(30);
  };

  // Takes the folder for this process, and clears away what a killed one left.
  static absl::StatusOr<std::unique_ptr<Uploads>> Open(Options options);

  const std::filesystem::path& folder() const { return options_.folder; }
  std::filesystem::path FolderOf(const Owner& owner) const;
  // `name` must have passed CheckName().
  std::filesystem::path PathOf(const Owner& owner, const std::string& name) const;

  // Refuses an upload that cannot fit. This object must outlive the result.
  absl::StatusOr<std::unique_ptr<IncomingUpload>> Begin(const Owner& owner, const Upload& upload,
                                                        IncomingUpload::Time now);
  std::vector<Upload> List(const Owner& owner) const;
  absl::StatusOr<Upload> Delete(const Owner& owner, const std::string& name) const;

  ReplacedUploads& replaced() { return replaced_; }

 private:
  class Incoming;
  // What one owner's incoming uploads share.
  struct Arrivals;

  Uploads(Options options, File lock) : options_(std::move(options)), lock_(std::move(lock)) {}
  std::shared_ptr<Arrivals> ArrivalsOf(const Owner& owner);

  const Options options_;
  const File lock_;
  ReplacedUploads replaced_;
  Mutex mutex_;
  std::map<Owner, std::weak_ptr<Arrivals>> arrivals_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace berth

#endif  // BERTH_SERVER_ACCESS_UPLOADS_H_
