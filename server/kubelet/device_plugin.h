// Kubelet's two protocols, without gRPC's headers.

#ifndef BERTH_SERVER_KUBELET_DEVICE_PLUGIN_H_
#define BERTH_SERVER_KUBELET_DEVICE_PLUGIN_H_

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/kubelet/leases.h"
#include "server/kubelet/offers.h"

namespace berth::kubelet {

// One driver's resource. It keeps itself registered, on a thread of its own. Thread-safe.
class DevicePlugin {
 public:
  struct Handlers {
    // Returns the folder for the container.
    std::function<absl::StatusOr<std::filesystem::path>(const Ids& ids, const Ids& chips)> allocate;
    std::function<absl::Status(const Ids& ids)> start;
    // Hears of each attempt.
    std::function<void(const absl::Status&)> on_registration;
  };

  // `offers` are of one driver, and there is at least one.
  static std::unique_ptr<DevicePlugin> Start(const std::filesystem::path& kubelet_folder,
                                             std::vector<Offer> offers, Handlers handlers);
  // Kubelet has no chips to allocate from then on. Its pods keep theirs.
  virtual ~DevicePlugin() = default;

  virtual void Update(std::vector<Offer> offers) = 0;
};

// The pods that have Berth's devices.
absl::StatusOr<Leases::Pods> ListPods(const std::filesystem::path& kubelet_folder);

}  // namespace berth::kubelet

#endif  // BERTH_SERVER_KUBELET_DEVICE_PLUGIN_H_
