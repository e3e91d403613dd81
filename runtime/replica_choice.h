// Which of a model's replicas gets a request. Both functions need the controller's lock.

#ifndef BERTH_RUNTIME_REPLICA_CHOICE_H_
#define BERTH_RUNTIME_REPLICA_CHOICE_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/control/node_state.h"
#include "runtime/servable.h"

namespace berth {

using Servables = std::map<control::VersionId, std::shared_ptr<Servable>>;

// Whether a request that was prepared for one can run on the other.
bool AreInterchangeable(const ModelSpec& left, const ModelSpec& right);

// The replicas of this node-wide name that take requests: those that are well, or with
// `takes_any` the others if none is.
std::vector<std::shared_ptr<Servable>> OpenReplicas(const control::NodeState& node,
                                                    const Servables& servables,
                                                    const std::string& name, bool takes_any);

// Of replicas that are interchangeable, the one that has the longest prefix of the prompt, unless
// it has far more requests than another. It is taken to have that prompt from now on.
Servable& ChooseReplica(const std::vector<std::shared_ptr<Servable>>& replicas,
                        const Request& request);

}  // namespace berth

#endif  // BERTH_RUNTIME_REPLICA_CHOICE_H_
