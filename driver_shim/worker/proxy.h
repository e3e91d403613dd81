#ifndef BERTH_DRIVER_SHIM_WORKER_PROXY_H_
#define BERTH_DRIVER_SHIM_WORKER_PROXY_H_

#include <string_view>

#include "abi/berth_driver.h"

namespace berth::worker {

// The proxy takes these options for itself, and passes the rest to the plugin.
inline constexpr std::string_view kProgramOption = "worker.program";
inline constexpr std::string_view kPluginOption = "worker.plugin";
inline constexpr std::string_view kPatienceOption = "worker.patience_ms";

// A driver that runs a plugin in worker processes: one for each device, or for each
// set of linked devices. A short-lived process lists the cards, and each worker then
// opens only its own. A worker that dies or stops answering leaves its chips
// lost, and a reset of level BERTH_RESET_WORKER starts another. Calls run side by
// side, and none waits for another worker.
const berth_driver_api& ProxyApi();

}  // namespace berth::worker

#endif  // BERTH_DRIVER_SHIM_WORKER_PROXY_H_
