#ifndef BERTH_SERVER_DRA_API_SERVER_H_
#define BERTH_SERVER_DRA_API_SERVER_H_

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "server/dra/options.h"

namespace berth::dra {

struct ClaimId {
  std::string space;
  std::string name;
  std::string uid;
};

// What the scheduler has given a claim of this node's chips.
struct Allocation {
  struct Chip {
    std::string id;
    std::string request;
  };

  std::vector<Chip> chips;
  std::string pod;  // The first that uses it, as "NAMESPACE/NAME", if any does.
};

// Calls to the Kubernetes API server, each on a connection of its own and with the token that is
// in the account's folder then. They fail with kUnavailable if the server does not answer, or
// refuses. Thread-safe.
class ApiServer {
 public:
  // Fails if the options name no server or no account. It makes no call.
  static absl::StatusOr<ApiServer> Find(const Options& options);

  // Fails with kNotFound if the claim is gone, or has none of this node's chips.
  absl::StatusOr<Allocation> ReadAllocation(const ClaimId& claim) const;

  // Creates or updates this node's slice. `is_new` raises its generation. The API server stores
  // nothing if nothing differs.
  absl::Status Publish(const nlohmann::json& devices, bool is_new) const;

 private:
  explicit ApiServer(Options options) : options_(std::move(options)) {}

  // With a body, it is a server-side apply.
  absl::StatusOr<Json> Call(const std::string& path, const std::string& body = "") const;

  Options options_;
};

}  // namespace berth::dra

#endif  // BERTH_SERVER_DRA_API_SERVER_H_
