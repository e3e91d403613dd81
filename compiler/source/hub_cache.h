#ifndef BERTH_COMPILER_SOURCE_HUB_CACHE_H_
#define BERTH_COMPILER_SOURCE_HUB_CACHE_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "base/file.h"

namespace berth {

// One commit of one model in the cache of huggingface_hub, in its layout and under its locks, so
// that both programs can use the cache at once. Every name must have passed IsInsideFolder(), and
// every hash IsHubHash(). Notes that only save a request are dropped if they cannot be written.
class HubCache {
 public:
  // Writes a file's bytes from `offset` on, since an earlier download has left those before.
  using Download = absl::FunctionRef<absl::Status(File& file, uint64_t offset)>;

  HubCache(const std::filesystem::path& root, const std::string& id);

  // The commit that `revision` was when it was last seen, if the cache has files of that commit.
  std::optional<std::string> FindCommit(const std::string& revision) const;
  // Chooses the commit that the other methods are about, and notes that `revision` is that commit.
  void Select(const std::string& revision, const std::string& commit);

  const std::string& commit() const { return commit_; }
  // The folder in which the commit's files appear under their own names.
  std::filesystem::path snapshot() const { return folder_ / "snapshots" / commit_; }
  std::set<std::string> CachedFiles() const;

  bool IsNotedAbsent(const std::string& file) const;
  void NoteAbsent(const std::string& file) const;

  // All of the commit's files, cached or not, if huggingface_hub or Berth has noted them.
  std::optional<std::set<std::string>> ReadListing() const;
  void NoteListing(const std::set<std::string>& files) const;

  // Puts `file` into the snapshot, calling `download` unless its contents are cached already. What
  // a failed download has written is kept for the next. Contents that do not match `hash` are
  // dropped, and the result is kDataLoss.
  absl::Status Add(const std::string& file, const std::string& hash, Download download) const;

 private:
  absl::Status AddBlob(const std::string& hash, Download download) const;

  std::filesystem::path folder_;  // models--owner--name
  std::string commit_;
};

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_HUB_CACHE_H_
