#ifndef BERTH_COMPILER_SOURCE_HUB_H_
#define BERTH_COMPILER_SOURCE_HUB_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/source/hub_cache.h"
#include "compiler/source/hub_client.h"
#include "compiler/source/hub_name.h"
#include "compiler/source/progress.h"

namespace berth {

// One commit of a model on the Hugging Face hub, fetched file by file into the cache of
// huggingface_hub. A file is absent only if the hub has said so, now or earlier: one that could not
// be fetched is an error. Names must have passed IsInsideFolder(). Not thread-safe.
class HubModel {
 public:
  enum class Presence {
    kPresent,
    kAbsent,
    kUnknown,  // It is not cached, and the hub is not being asked.
  };

  // Pins the commit that the name's revision is now. If the hub cannot be reached or refuses, it
  // warns, pins the cached commit, and asks the hub nothing more.
  static absl::StatusOr<HubModel> Open(const HubName& name, Progress progress,
                                       const WarningHandler& warn);

  // Why the hub is not being asked. OK if it is.
  const absl::Status& offline_reason() const { return offline_reason_; }
  // Where a file is once it has been fetched.
  std::filesystem::path snapshot() const { return cache_.snapshot(); }

  // All of the commit's files, or without the hub those that are cached.
  absl::StatusOr<std::set<std::string>> Files();
  // Downloads nothing.
  absl::StatusOr<Presence> Look(const std::string& file);

  // Downloads a file that is present, unless it is cached. An interrupted download resumes, and a
  // file counts only once it matches its hash.
  absl::StatusOr<std::filesystem::path> Fetch(const std::string& file);
  // The size of a file that is present, if the hub is being asked and gives it.
  absl::StatusOr<std::optional<uint64_t>> Size(const std::string& file);
  // Fills `out` from a file on the hub, and caches nothing.
  absl::Status ReadAt(const std::string& file, uint64_t offset, MutableBytes out) const;

 private:
  HubModel(const HubSettings& settings, const HubName& name, Progress progress, WarningHandler warn)
      : name_(name),
        progress_(std::move(progress)),
        client_(settings, name.id, std::move(warn)),
        cache_(settings.cache, name.id) {}

  absl::Status Pin(HubClient::Retries retries);
  absl::Status List(HubClient::Retries retries);
  // Of a file that is known to be present.
  absl::StatusOr<HubClient::FileInfo> Describe(const std::string& file);

  HubName name_;
  Progress progress_;
  HubClient client_;
  HubCache cache_;
  absl::Status offline_reason_;
  std::optional<std::set<std::string>> listing_;
  std::map<std::string, HubClient::FileInfo> present_;  // What the hub has said of files so far.
  bool has_tried_listing_ = false;
};

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_HUB_H_
