// Which on-demand models must give up their room, and what a load would come to.

#ifndef BERTH_RUNTIME_CONTROL_EVICTION_H_
#define BERTH_RUNTIME_CONTROL_EVICTION_H_

#include <vector>

#include "runtime/control/site.h"

namespace berth::control {

// The on-demand models that have memory and may lose it to `version`: the longest idle first, and
// busy ones last. None is pinned, or on a virtual device with a reservation.
std::vector<const ModelVersion*> Evictable(const NodeState& node, const ModelVersion& version);

// Where each replica of a model that is not loaded would go, and last its helper. The list ends at
// a site that is unmeasured.
absl::StatusOr<std::vector<Site>> ForeseeLoad(
    Survey& survey, const ModelSpec& spec, CalbinShape shape,
    const std::map<std::string, Measurement>& measurements);

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_EVICTION_H_
