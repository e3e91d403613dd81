#ifndef BERTH_COMPILER_SOURCE_REPOSITORY_H_
#define BERTH_COMPILER_SOURCE_REPOSITORY_H_

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "compiler/source/hub.h"

namespace berth {

// A tree of files that is either a local folder or a folder of a model on the hub. It knows nothing
// of what the files mean. Names are paths relative to the folder. Not thread-safe.
class Repository {
 public:
  explicit Repository(std::filesystem::path folder) : folder_(std::move(folder)) {}
  // `prefix` is empty, or a folder of the model with a slash at its end.
  Repository(HubModel hub, std::string prefix) : hub_(std::move(hub)), prefix_(std::move(prefix)) {}

  // Null for a local folder.
  const HubModel* hub() const { return hub_ ? &*hub_ : nullptr; }

  // Of a local folder, only the files at its top.
  absl::StatusOr<std::set<std::string>> Files();
  // Downloads nothing. It is also false for a file that is unconfirmed().
  absl::StatusOr<bool> Has(const std::string& file);
  // The file's local path, after any download. Null unless it Has() the file.
  absl::StatusOr<std::optional<std::filesystem::path>> Find(const std::string& file);

  // The size of a file that Find() would download, and else null.
  absl::StatusOr<std::optional<uint64_t>> SizeOfDownload(const std::string& file);
  // Fills `out` from such a file, without downloading the rest.
  absl::Status ReadAhead(const std::string& file, uint64_t offset, MutableBytes out) const {
    return hub_.value().ReadAt(prefix_ + file, offset, out);
  }

  // The files that were asked for and are not cached, while the hub cannot say whether they exist.
  const std::set<std::string>& unconfirmed() const { return unconfirmed_; }

  // Changes when any file that has been found so far does, and with the commit.
  std::string Fingerprint() const;

 private:
  std::filesystem::path folder_;
  std::optional<HubModel> hub_;
  std::string prefix_;
  std::map<std::string, std::filesystem::path> found_;
  std::set<std::string> unconfirmed_;
};

// Changes when the file does.
std::string FingerprintOf(const std::filesystem::path& path);

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_REPOSITORY_H_
