// How the DRA plugin is set up. Its timeouts are all named here.

#ifndef BERTH_SERVER_DRA_OPTIONS_H_
#define BERTH_SERVER_DRA_OPTIONS_H_

#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>

namespace berth::dra {

// What Kubernetes calls this plugin, in device classes and as the domain of its attributes.
inline constexpr std::string_view kDriverName = "berth.local";

struct Options {
  bool enabled = false;
  std::string node_name;
  // "https://HOST:PORT". If empty, it is the one that Kubernetes names in a pod's environment.
  std::string api_server;
  // It has the files `token` and `ca.crt`.
  std::filesystem::path account_folder = "/var/run/secrets/kubernetes.io/serviceaccount";
  std::filesystem::path cdi_folder = "/var/run/cdi";
  // These two are absolute, and the same paths for kubelet as for this process.
  std::filesystem::path kubelet_folder;
  std::filesystem::path claims_folder;
};

// Between two looks at the chips.
inline constexpr auto kLookInterval = std::chrono::milliseconds(250);
// How long the API server may be silent.
inline constexpr auto kSilenceLimit = std::chrono::seconds(5);
// The slice is checked again after the first time, which doubles up to the second. It starts
// over when kubelet registers the plugin, because a kubelet that starts deletes the slice.
inline constexpr auto kShortestCheckInterval = std::chrono::seconds(1);
inline constexpr auto kLongestCheckInterval = std::chrono::seconds(32);

}  // namespace berth::dra

#endif  // BERTH_SERVER_DRA_OPTIONS_H_
