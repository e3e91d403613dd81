// Creating a Deployment, and finding chips for one.

#ifndef BERTH_RUNTIME_DEPLOYMENT_H_
#define BERTH_RUNTIME_DEPLOYMENT_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/node.h"

namespace berth {

// Opens and checks the calbin, and starts an executor that has no chips yet. It takes
// no lock, and adds nothing to the node.
absl::StatusOr<std::shared_ptr<Deployment>> CreateDeployment(
    Node& node, const LoadRequest& request, std::vector<uint64_t> expert_uses = {});

struct Site {
  Reservation reservation;
  std::vector<Chip> chips;
  std::vector<Footprint> footprints;
};

// Where the deployment can go now, if it gave up what it holds, and `leaving` did too.
// Needs `control`.
absl::StatusOr<Site> FindSite(const Node& node, const Deployment& deployment,
                              const Deployment* leaving = nullptr);

// The same for its helper, once it has its own chip.
absl::StatusOr<Site> FindHelperSite(const Node& node, const Deployment& deployment);

// Copies the model to the site.
absl::StatusOr<std::unique_ptr<ResidentModel>> LoadResidence(const Deployment& deployment,
                                                             const Site& site);

// With the golden's.
uint32_t KvPagesOf(const Deployment& deployment);

}  // namespace berth

#endif  // BERTH_RUNTIME_DEPLOYMENT_H_
