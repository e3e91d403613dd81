#ifndef BERTH_SERVER_DRA_AGENT_H_
#define BERTH_SERVER_DRA_AGENT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "server/access/gate.h"
#include "server/dra/options.h"

namespace berth::dra {

// Finds the mistakes that can be found before anything starts.
absl::Status CheckOptions(const Options& options);

// Publishes a node's chips as a ResourceSlice, and gives each claim that kubelet prepares a virtual
// device behind sockets of its own. Failures after Start() become events, and are tried again.
// docs/kubernetes.md has the rules.
class Agent {
 public:
  // Closes the claims' sockets. Their virtual devices and the slice stay, for the next server.
  virtual ~Agent() = default;

  // Reopens the sockets of an earlier server's claims. It waits for neither kubelet nor the API
  // server. `runtime` and `gate` must outlive the agent.
  static absl::StatusOr<std::unique_ptr<Agent>> Start(Runtime& runtime, const Gate& gate,
                                                      const Options& options);
  // Stops dealing with Kubernetes. The claims' sockets stay open.
  virtual void Withdraw() = 0;
};

}  // namespace berth::dra

#endif  // BERTH_SERVER_DRA_AGENT_H_
