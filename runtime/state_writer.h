#ifndef BERTH_RUNTIME_STATE_WRITER_H_
#define BERTH_RUNTIME_STATE_WRITER_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <thread>

#include "absl/status/status.h"
#include "base/mutex.h"
#include "runtime/event_log.h"
#include "runtime/state_folder.h"
#include "runtime/stored_state.h"

namespace berth {

// Keeps the state folder up to date. A caller's change is written before its call returns. What the
// node observes is written by a thread of this class's, so that no recovery waits for a slow disk.
// Without a folder, every call succeeds and does nothing. Thread-safe.
class StateWriter {
 public:
  // Returns what has been observed since its last call, apart from events. It takes the node's
  // lock. With `with_counters`, it adds the experts' use counts, which change with every job.
  using Observe = std::function<state::Observations(bool with_counters)>;

  // `state` is what the folder is to hold. `events` must outlive this.
  StateWriter(std::optional<StateFolder> folder, state::State state, EventLog& events,
              Observe observe);
  // Writes a last snapshot.
  ~StateWriter();

  // On failure the change has not been stored.
  absl::Status Save(state::Change change);

  // Has the observations so far written, and waits up to `patience` for that. A failure becomes an
  // event, and is retried. With no patience it may be called under the node's lock.
  void Flush(std::chrono::milliseconds patience = {});
  // Writes a snapshot now.
  void Compact();

 private:
  void Run();
  absl::Status Write(state::Change change, bool compacts) ABSL_EXCLUSIVE_LOCKS_REQUIRED(disk_);
  void WriteOrWarn(bool compacts) ABSL_EXCLUSIVE_LOCKS_REQUIRED(disk_);

  const bool has_folder_;
  EventLog& events_;
  const Observe observe_;

  Mutex disk_;  // Held through writes, and taken before the node's lock.
  std::optional<StateFolder> folder_ ABSL_GUARDED_BY(disk_);
  StoredState state_ ABSL_GUARDED_BY(disk_);
  uint64_t last_event_ ABSL_GUARDED_BY(disk_) = 0;
  uint64_t last_generation_ ABSL_GUARDED_BY(disk_) = 0;
  std::chrono::steady_clock::time_point last_write_ ABSL_GUARDED_BY(disk_);
  std::chrono::steady_clock::time_point counters_due_ ABSL_GUARDED_BY(disk_);
  bool needs_snapshot_ ABSL_GUARDED_BY(disk_) = true;  // The files lack some of `state_`.
  bool is_failing_ ABSL_GUARDED_BY(disk_) = false;

  Mutex mutex_;
  CondVar changed_;
  uint64_t flushes_asked_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t flushes_done_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::thread thread_;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_STATE_WRITER_H_
