#ifndef BERTH_RUNTIME_CONTROLLER_H_
#define BERTH_RUNTIME_CONTROLLER_H_

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "diagnosis/bench.h"
#include "runtime/action_pool.h"
#include "runtime/chip_actions.h"
#include "runtime/control/node_state.h"
#include "runtime/health_monitor.h"
#include "runtime/replica_choice.h"
#include "runtime/request_log.h"
#include "runtime/requests.h"
#include "runtime/running_clock.h"
#include "runtime/servable.h"
#include "runtime/state_writer.h"

namespace berth {

// Joins the control plane, which only decides, to the threads, drivers and files that do the work.
//
// One lock guards the NodeState. Whoever changes it runs the planner before letting go, and the
// planner's actions go to a pool. Nothing that can block is done under the lock: no driver call, no
// I/O and no wait for an executor. So a sick chip holds up only the actions that have claimed it.
// Thread-safe.
class Controller {
 public:
  using Reader = absl::FunctionRef<void(const control::NodeState&, const Servables&)>;
  using Changer = absl::FunctionRef<void(control::NodeState&, Servables&, control::Instant now)>;

  // Starts to restore the models of `stored`, which is what `folder` holds.
  Controller(RuntimeOptions options, Fleet fleet, std::optional<StateFolder> folder,
             const state::State& stored);
  // Cancels and awaits the actions, and closes the drivers. Requests that are left fail.
  ~Controller();

  // Both call the function under the lock, so it must not block. It must not drop the last
  // reference to a Servable either.
  void Read(Reader read) const;
  void Change(Changer change);

  // Waits until `holds` is true, which is asked under the lock after each change. Else it fails
  // with kDeadlineExceeded, kCancelled, or kUnavailable after EndWaits(), and says `what` it waited
  // for.
  absl::Status Await(const Wait& wait, std::string_view what,
                     absl::FunctionRef<bool(const control::NodeState&)> holds) const;
  void EndWaits();

  // Opens a calbin for a version. It reads the file, and so must be called without the lock.
  absl::StatusOr<std::shared_ptr<Servable>> Open(const ModelSpec& spec,
                                                 std::vector<uint64_t> expert_uses = {},
                                                 const Servable* sibling = nullptr);

  const RuntimeOptions& options() const { return options_; }
  const Fleet& fleet() const { return fleet_; }
  EventLog& events() { return events_; }
  RequestLog& requests() { return requests_; }
  const RequestLog& requests() const { return requests_; }
  const Timeline& timeline() const { return timeline_; }
  const std::shared_ptr<const Calbin>& witness() const { return chip_actions_.witness(); }
  AbandonedJobs& abandoned_jobs() { return abandoned_jobs_; }
  HealthMonitors& monitors() { return *monitors_; }
  ChipTurns& turns() { return turns_; }
  const KeptCalbins& kept() const { return kept_; }
  StateWriter& writer() { return *writer_; }

 private:
  void Advance(control::Instant now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CarryOut(const control::Step& step) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Start(const control::Action& action) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Servable* ServableOf(control::VersionId version) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // These run on the pool, and are in controller_actions.cc with Start().
  using Work = std::function<control::Outcome(const std::stop_token&)>;
  Work PrepareOpen(const control::ModelVersion& version) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Work PrepareCommit(const control::ModelVersion& version) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Work PrepareOnChips(const control::Action& action) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  control::Outcome Reset(const control::Action& action, const std::stop_token& cancellation);
  // Asks the drivers about those of the chips that are not known to be unwell.
  std::vector<control::ChipHealth> Examine(const Chips& chips) const;

  // Names the requests that got output from the servable's chips since then, of all models there.
  void SuspectAnswers(const Servable& servable, Time since);

  // The other replicas that could go on with the servable's requests now.
  std::vector<std::shared_ptr<Servable>> StandbysOf(const Servable& servable) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void HandOver(const Servable& servable, std::vector<Request>& requests);

  void Tick();
  void UpdateSilence();
  state::Observations Observe(bool with_counters);

  const RuntimeOptions options_;
  Fleet fleet_;
  AbandonedJobs abandoned_jobs_;  // Of the chips' tests. They must go before the drivers do.
  EventLog events_;
  RequestLog requests_;
  Timeline timeline_;
  ChipTurns turns_;
  const KeptCalbins kept_;
  const Servable::Surroundings surroundings_;
  const ChipActions chip_actions_;

  mutable Mutex mutex_;
  mutable CondVar changed_;
  CondVar timer_;
  RunningClock clock_ ABSL_GUARDED_BY(mutex_);
  control::NodeState node_ ABSL_GUARDED_BY(mutex_);
  Servables servables_ ABSL_GUARDED_BY(mutex_);
  std::map<control::ActionId, std::stop_source> cancellations_ ABSL_GUARDED_BY(mutex_);
  // For stored models whose calbins are not open yet.
  std::map<control::VersionId, std::vector<uint64_t>> expert_uses_ ABSL_GUARDED_BY(mutex_);
  control::Instant wake_at_ ABSL_GUARDED_BY(mutex_) = control::Instant::max();
  bool is_running_ ABSL_GUARDED_BY(mutex_) = false;  // Else the planner is not asked.
  bool has_ended_waits_ ABSL_GUARDED_BY(mutex_) = false;

  // These have threads, and are set for as long as the planner is asked.
  ActionPool pool_;
  std::optional<StateWriter> writer_;
  std::optional<HealthMonitors> monitors_;
  std::thread timer_thread_;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_CONTROLLER_H_
