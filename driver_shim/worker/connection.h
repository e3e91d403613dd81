// How calls to one worker are multiplexed.
//
// Each call in progress has a connection to itself: a socket, a thread in the worker, and a buffer
// that both processes map. So no call queues behind another, no thread stands between a caller and
// its reply, and weights never pass through a socket. Connections are opened when all are busy,
// and are then kept.

#ifndef BERTH_DRIVER_SHIM_WORKER_CONNECTION_H_
#define BERTH_DRIVER_SHIM_WORKER_CONNECTION_H_

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mapping.h"
#include "base/mutex.h"
#include "driver_shim/worker/channel.h"

namespace berth::worker {

// The proxy's end. One call at a time uses it.
class Connection {
 public:
  explicit Connection(Channel channel) : channel_(std::move(channel)) {}

  const Channel& channel() const { return channel_; }

  // Returns `size` bytes of the shared buffer, and appends to `request` what the worker needs to
  // map it. The request must then be sent. The bytes are valid until EndCall().
  absl::StatusOr<MutableBytes> ShareBuffer(uint64_t size, Message& request);
  void EndCall();

 private:
  Channel channel_;
  std::optional<Mapping> buffer_;
};

// The connections to one worker. Thread-safe.
class ConnectionPool {
 public:
  // Gives its connection back when it is destroyed, which must be before the pool is.
  using Lease = std::unique_ptr<Connection, std::function<void(Connection*)>>;

  // `control` must outlive the pool.
  explicit ConnectionPool(const Channel& control) : control_(control) {}

  // An idle connection, or else a new one. If no socket can be had, as when descriptors have run
  // out, it waits for a busy one, and fails if there is none. It also fails after ShutDown().
  absl::StatusOr<Lease> Acquire();
  // The same, but it fails instead of waiting. For a caller that holds a connection already.
  absl::StatusOr<Lease> TryAcquire();

  // Makes every call in progress fail at once, whatever state the worker is in.
  void ShutDown();

  bool is_busy() const;

 private:
  // Neither waits.
  absl::StatusOr<Lease> TakeOrConnect() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Connect() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Channel& control_;

  mutable Mutex mutex_;
  CondVar changed_;
  std::list<Connection> connections_ ABSL_GUARDED_BY(mutex_);
  std::vector<Connection*> idle_ ABSL_GUARDED_BY(mutex_);
  bool is_shut_down_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace berth::worker

#endif  // BERTH_DRIVER_SHIM_WORKER_CONNECTION_H_
