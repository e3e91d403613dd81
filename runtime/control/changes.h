// Finds what a control call names, and checks the change that it asks for against the node.

#ifndef BERTH_RUNTIME_CONTROL_CHANGES_H_
#define BERTH_RUNTIME_CONTROL_CHANGES_H_

#include <string>

#include "absl/status/statusor.h"
#include "runtime/control/node_state.h"

namespace berth::control {

inline constexpr size_t kMaxVirtualDevices = 1024;

// The version that reports show under a caller's name for it, or null. With a scope, that is the
// owner's bare name. Without one, it is the node-wide name, or "OWNER/NAME".
const ModelVersion* LookUp(const NodeState& node, const std::string& name, const Scope& scope);
// The same, and an error lists the models that the caller has.
absl::StatusOr<const ModelVersion*> FindModel(const NodeState& node, const std::string& name,
                                              const Scope& scope);
absl::StatusOr<const VirtualDevice*> FindVirtualDevice(const NodeState& node,
                                                       const std::string& name);

// What a replacement keeps of the old model's settings, where it gives none of its own.
enum class Inheritance { kAll, kAllButThePin, kNothing };

// Completes what a caller asked to load: the settings that a replacement inherits, its virtual
// device, its owner and its node-wide name. `asked.name` is the caller's name for it, and its
// `replicas` may be 0.
absl::StatusOr<ModelSpec> CompleteLoad(const NodeState& node, ModelSpec asked, bool replace,
                                       const Scope& scope,
                                       Inheritance inheritance = Inheritance::kAll);

// Makes `spec` the revision after the model that it replaces, if there is one.
void AddHistory(const NodeState& node, ModelSpec& spec, Instant now);

// An exclusive one is refused while any of its chips has a model, memory that a model has yet to
// give back, or another virtual device.
absl::Status CheckNewVirtualDevice(const NodeState& node, const VirtualDevice& device);
// For new settings of one that exists. It can lose chips or change its owner only while it is
// unused.
absl::Status CheckChangedVirtualDevice(const NodeState& node, const VirtualDevice& device);
// It is refused while it has a model.
absl::Status CheckUnused(const NodeState& node, const std::string& virtual_device);

// Of an exclusive virtual device: "a tenant's", or with its label "kind" in place of "tenant".
std::string WhoseItIs(const VirtualDevice& device);

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_CHANGES_H_
