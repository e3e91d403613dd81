#ifndef BERTH_SERVER_PROXY_POD_LINK_H_
#define BERTH_SERVER_PROXY_POD_LINK_H_

#include <atomic>
#include <chrono>
#include <filesystem>

namespace berth {

// What a proxy's calls share: the way to the node's server, and whether to go on waiting for it.
struct PodLink {
  // How often a call looks for a server that has gone, and for a client that has.
  static constexpr auto kLookInterval = std::chrono::milliseconds(100);

  std::filesystem::path folder;  // It has the pod's sockets.
  // How long a call waits for the next server, from when it lost one.
  std::chrono::milliseconds patience{};
  std::atomic<bool> is_closing = false;
  std::atomic<size_t> open_calls = 0;
};

}  // namespace berth

#endif  // BERTH_SERVER_PROXY_POD_LINK_H_
