// How the device plugin is set up. Its timeouts are all named here.

#ifndef BERTH_SERVER_KUBELET_OPTIONS_H_
#define BERTH_SERVER_KUBELET_OPTIONS_H_

#include <chrono>
#include <filesystem>

namespace berth::kubelet {

struct Options {
  bool enabled = false;
  bool allocates_domains = false;
  // It has device-plugins/ and pod-resources/.
  std::filesystem::path kubelet_folder = "/var/lib/kubelet";
  // For the pods' sockets. Absolute, and the same path for kubelet as for this process.
  std::filesystem::path pods_folder;
};

// Between two looks at kubelet's sockets and pods.
inline constexpr auto kLookInterval = std::chrono::milliseconds(500);
inline constexpr auto kCallTimeout = std::chrono::seconds(5);
inline constexpr auto kLongestBackOff = std::chrono::seconds(8);

// Most recoveries are over sooner, and kubelet fails a pod for good that arrives during one.
inline constexpr auto kRecoveryPatience = std::chrono::seconds(2);

// How long kubelet's list may lack a lease before its pod counts as gone: if the list had it
// before,
inline constexpr auto kAbsencePatience = std::chrono::seconds(1);
// and if not. Kubelet lists a new pod late, and after a restart it has to learn of its pods again.
inline constexpr auto kArrivalPatience = std::chrono::seconds(30);
// How long the empty folder of a pod that is gone is kept, in case that it was not.
inline constexpr auto kFolderPatience = std::chrono::hours(24);

}  // namespace berth::kubelet

#endif  // BERTH_SERVER_KUBELET_OPTIONS_H_
