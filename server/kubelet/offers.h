// What kubelet is offered, and which of it Berth would rather give. No I/O.

#ifndef BERTH_SERVER_KUBELET_OFFERS_H_
#define BERTH_SERVER_KUBELET_OFFERS_H_

#include <chrono>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "runtime/reports.h"

namespace berth {
class Runtime;
}  // namespace berth

namespace berth::kubelet {

using Ids = std::set<std::string>;

// The label "kind" of the virtual devices that the device plugin and the DRA plugin make.
inline constexpr std::string_view kPodKind = "pod";
inline constexpr std::string_view kClaimKind = "claim";

// One of kubelet's devices: a chip, or a reset domain.
struct Offer {
  std::string id;
  std::string driver;
  std::string board;
  int32_t numa_node = -1;
  Ids chips;
  bool is_available = true;

  bool operator==(const Offer&) const = default;
};

// "berth.local/sim"
std::string ResourceOf(const std::string& driver);

// All available, and in the order of their chips. An absent card has none.
std::vector<Offer> ListOffers(std::span<const DeviceReport> devices, bool by_domain);

// The chips that no new pod may have: failed, long in recovery, cordoned, or reserved by an
// operator's virtual device or model, or given out by the other plugin. Not thread-safe.
class Withholding {
 public:
  // Kubernetes knows already which chips the virtual devices of `own_kind` have.
  explicit Withholding(std::string_view own_kind) : own_kind_(own_kind) {}

  // Decides on the node as it is now.
  Ids Decide(const Runtime& runtime);
  Ids Decide(std::span<const ChipReport> chips, std::span<const VirtualDevice> virtual_devices,
             std::chrono::steady_clock::time_point now);

 private:
  const std::string own_kind_;
  std::map<std::string, std::chrono::steady_clock::time_point> recovering_since_;
  Ids last_;  // A chip that was withheld stays so through a recovery.
};

// `size` of `available`, with `required` among them, on few boards. It fills a board that is partly
// taken before it breaks into a whole one.
Ids Prefer(std::span<const Offer> offers, const Ids& available, Ids required, size_t size);

}  // namespace berth::kubelet

#endif  // BERTH_SERVER_KUBELET_OFFERS_H_
