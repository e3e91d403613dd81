// Where the time of one request goes, from its arrival to its last part.

#ifndef BERTH_EXECUTOR_REQUEST_TRACE_H_
#define BERTH_EXECUTOR_REQUEST_TRACE_H_

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "base/mutex.h"
#include "executor/time_histogram.h"
#include "executor/urgency.h"

namespace berth {

// Adds up the time in which a model could run no job, because of a fault, a reset or a move.
// Thread-safe.
class Downtime {
 public:
  // `since` may be in the past, as a hang is noticed late. A second Begin() changes nothing.
  void Begin(Time since);
  void End(Time now);
  Duration Total(Time now) const;

 private:
  mutable Mutex mutex_;
  Duration ended_ ABSL_GUARDED_BY(mutex_){};
  std::optional<Time> since_ ABSL_GUARDED_BY(mutex_);
};

// What has happened to a request so far. It holds nothing of the prompt or the answer.
struct RequestHistory {
  // A request is in one of these at any moment.
  enum class Stage {
    kQueued,      // It waits for its first job.
    kRunning,     // It takes turns with the model's other running requests.
    kPreempted,   // It gave its KV to another request, and waits to start again.
    kRecovering,  // The model is off its chips, or is back and has yet to replay the request.
    kHeld,        // Its answer is complete, and waits for a probe.
  };

  Duration time_in(Stage which) const { return stage_times[static_cast<size_t>(which)]; }

  uint32_t serial = 0;  // Tells apart the requests of one id, such as the rows of a batch.
  std::string id;
  std::string model;       // As the node calls it, once it has been found.
  std::string owner;       // The model's, or else the caller's.
  bool has_model = false;  // Whether a model has that name.
  std::chrono::system_clock::time_point arrived;

  Stage stage = Stage::kQueued;
  std::optional<absl::StatusCode> outcome;  // Null until it has ended.
  Duration elapsed{};                       // The sum of `stage_times`.
  std::array<Duration, 5> stage_times{};
  uint32_t preemptions = 0;
  uint32_t replays = 0;  // How often it started again after a fault or a move.
  uint32_t failed_jobs = 0;

  // These are about what the reader could see.
  uint32_t new_tokens = 0;
  std::optional<Duration> first_token;  // From its arrival.
  TimeHistogram token_gaps;
  std::optional<Time> last_output;
  bool was_checked = false;  // A probe passed before any of its output was shown.
  bool is_suspect = false;   // Some of its output came from a chip that then failed a probe.
};

// Keeps a RequestHistory up to date. Thread-safe. Enter() and NoteOutput() allocate nothing.
class RequestTrace {
 public:
  using Listener = std::function<void(const RequestHistory&)>;

  // `on_end` is called once, from End(), and so perhaps under the locks of an executor or of the
  // control plane. It must not block.
  explicit RequestTrace(RequestHistory start = {}, Listener on_end = nullptr);

  uint32_t serial() const { return serial_; }

  // Names the model that the request is for.
  void Assign(std::string model, std::string owner);
  // From now on, the model's downtime counts as kRecovering, whatever the stage.
  void Watch(std::shared_ptr<const Downtime> downtime, bool is_checked);

  void Enter(RequestHistory::Stage stage);
  void CountFailedJob();
  void NoteOutput(bool is_token);
  // Only the first call counts.
  void End(absl::StatusCode outcome);
  // Marks it if it gave output at `since` or later that no probe had checked. Returns whether this
  // call has marked it.
  bool SuspectOutputSince(Time since);

  // The time in its present stage is included.
  RequestHistory history() const;

 private:
  // Adds the time since `entered_` to `history`. Returns the model's downtime as of `now`.
  Duration AddStageTime(RequestHistory& history, Time now) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CloseStage() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const uint32_t serial_;
  const Listener on_end_;
  const Time arrived_ = std::chrono::steady_clock::now();
  mutable Mutex mutex_;
  RequestHistory history_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const Downtime> downtime_ ABSL_GUARDED_BY(mutex_);
  Time entered_ ABSL_GUARDED_BY(mutex_) = arrived_;
  Duration downtime_at_entry_ ABSL_GUARDED_BY(mutex_){};
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_REQUEST_TRACE_H_
