#ifndef BERTH_COMPILER_SOURCE_HUB_CLIENT_H_
#define BERTH_COMPILER_SOURCE_HUB_CLIENT_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/http.h"
#include "compiler/source/hub_settings.h"
#include "compiler/source/progress.h"

namespace berth {

// Whether `text` can be a commit or a file's hash. Those come from the network and become paths.
bool IsHubHash(std::string_view text);

// The requests about one model on the hub. It knows nothing of the cache.
//
// A request that may succeed later (a lost connection, 408, 429 or 5xx) is repeated after a growing
// pause, or the one that the hub asks for, and in the end fails with kUnavailable. A refusal is
// kPermissionDenied, a revision that does not exist kInvalidArgument, and another 404 kNotFound.
class HubClient {
 public:
  enum class Retries { kNone, kUsual };

  struct FileInfo {
    std::string commit;  // Empty if the answer names none.
    // False only on the hub's own word. A 404 that any proxy could have sent is an error.
    bool exists = false;
    std::string hash;
    std::optional<uint64_t> size;
  };

  struct Listing {
    std::string commit;
    std::set<std::string> files;
  };

  HubClient(HubSettings settings, std::string id, WarningHandler warn)
      : settings_(std::move(settings)), id_(std::move(id)), warn_(std::move(warn)) {}

  absl::StatusOr<FileInfo> Describe(std::string_view revision, std::string_view file,
                                    Retries retries) const;
  absl::StatusOr<Listing> List(std::string_view revision, Retries retries) const;

  // Passes the file's bytes from `offset` on to `consume`, each piece with its offset. A broken
  // transfer resumes, though a server may choose to start again at 0. An error from `consume` ends
  // the transfer, and is returned.
  absl::Status Read(std::string_view commit, std::string_view file, uint64_t offset,
                    absl::FunctionRef<absl::Status(uint64_t, Bytes)> consume) const;

 private:
  // `made_progress` says whether the attempt that has just failed should be free.
  absl::StatusOr<HttpResponse> Repeat(
      Retries retries, absl::FunctionRef<absl::StatusOr<HttpResponse>()> attempt,
      absl::FunctionRef<bool()> made_progress = [] { return false; }) const;
  std::string UrlOf(std::string_view revision, std::string_view file) const;
  absl::Status Refusal(const HttpResponse& response, std::string_view revision) const;

  HubSettings settings_;
  std::string id_;
  WarningHandler warn_;
};

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_HUB_CLIENT_H_
