#ifndef BERTH_RUNTIME_MAINTENANCE_H_
#define BERTH_RUNTIME_MAINTENANCE_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/models.h"
#include "runtime/node.h"
#include "runtime/reconciler.h"

namespace berth {

// What operators do to chips and virtual devices. runtime.h describes each call.
// A change that cannot be saved is undone. Thread-safe.
class Maintenance {
 public:
  Maintenance(Node& node, Reconciler& reconciler, Models& models)
      : node_(node), reconciler_(reconciler), models_(models) {}

  absl::Status CreateVirtualDevice(const VirtualDevice& device);
  absl::Status NamePod(const std::string& virtual_device, const std::string& pod);
  absl::Status DeleteVirtualDevice(const std::string& name);

  absl::Status Cordon(const std::string& target);
  absl::Status Drain(const std::string& target);
  absl::Status Uncordon(const std::string& target);
  absl::Status Reset(const std::string& target);
  absl::Status InjectFault(const std::string& chip, const std::string& kind, uint32_t after_jobs);

 private:
  // These two need the node's `control`.
  absl::Status CheckMayTake(const VirtualDevice& device, ChipIndex chip) const;
  absl::Status ChangeChips(const std::string& target, std::string_view event,
                           const std::function<void(ChipStatus&)>& change);

  Node& node_;
  Reconciler& reconciler_;
  Models& models_;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_MAINTENANCE_H_
