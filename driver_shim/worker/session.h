// The worker's end of a connection, which turns requests into calls to the driver.

#ifndef BERTH_DRIVER_SHIM_WORKER_SESSION_H_
#define BERTH_DRIVER_SHIM_WORKER_SESSION_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <string>

#include "abi/berth_driver.h"
#include "base/mutex.h"
#include "driver_shim/worker/channel.h"

namespace berth::worker {

// What the threads of a worker's connections share. No lock is held during a call to the driver.
struct SharedState {
  const std::string plugin;
  const Channel control{kControlDescriptor};

  // Set by the first call, kOpen, which no other overlaps.
  const berth_driver_api* api = nullptr;
  berth_driver* driver = nullptr;
  std::map<uint32_t, uint32_t> own_chips;  // The driver's number for each of the proxy's.

  // Every call counts up as it begins and ends. So a call sees all that was done by those that
  // the proxy had awaited before it, on whichever thread they ran.
  std::atomic<uint64_t> fence = 0;

  Mutex completions_mutex;  // Also held to send on `control`.
  uint64_t completions_sent ABSL_GUARDED_BY(completions_mutex) = 0;

  Mutex ranges_mutex;
  std::map<berth_host_memory*, berth_host_range> ranges ABSL_GUARDED_BY(ranges_mutex);
};

// Answers one request after another, until the proxy closes the connection.
void ServeConnection(SharedState& shared, const Channel& channel);

}  // namespace berth::worker

#endif  // BERTH_DRIVER_SHIM_WORKER_SESSION_H_
