#ifndef BERTH_RUNTIME_SERVABLE_H_
#define BERTH_RUNTIME_SERVABLE_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "executor/assistance.h"
#include "executor/executor.h"
#include "executor/expert_cache.h"
#include "runtime/control/model_version.h"
#include "runtime/event_log.h"
#include "runtime/kept_calbins.h"
#include "runtime/model_interface.h"
#include "runtime/options.h"
#include "runtime/prefix_hints.h"
#include "runtime/request_log.h"
#include "runtime/timeline.h"

namespace berth {

// What one replica has on its chips while the executor does not hold it. Only the one action that
// is running on the replica may touch it.
struct Residence {
  std::unique_ptr<ResidentModel> model;
  std::unique_ptr<ResidentModel> witness;  // Only while a chip may still be running its job.
};

// The objects behind one model version: its open calbin, its executor with the requests, and what
// its replicas have on their chips. The control plane decides, and this is what its actions act on.
//
// Thread-safe. Destroying it waits for the executor's thread, so do that outside every lock, and
// only once each replica has been released or its driver closed.
class Servable {
 public:
  // All that is referred to must outlive it. The functions run on the executor's thread.
  struct Surroundings {
    const RuntimeOptions& options;
    EventLog& events;
    RequestLog& requests;
    Timeline& timeline;
    ChipTurns& turns;
    const KeptCalbins& kept;
    std::function<void(const Servable&, bool is_helper)> on_fault;
    std::function<void(const Servable&)> on_idle;
    // A probe gave wrong numbers, and the last one that passed began at `since`.
    std::function<void(const Servable&, Time since)> on_wrong_numbers;
    // See Executor::Options.
    std::function<bool(const Servable&)> has_standby;
    std::function<void(const Servable&, std::vector<Request>&)> hand_over;
  };

  // Opens and checks the calbin. If `spec` has a digest, the calbin must have that one.
  // An expert budget is laid out so that it holds on any of `chips`, whose drivers are asked.
  // It shares the open calbin of `sibling`, if that is given.
  static absl::StatusOr<std::shared_ptr<Servable>> Open(const Surroundings& surroundings,
                                                        ModelSpec spec, std::span<const Chip> chips,
                                                        std::vector<uint64_t> expert_uses = {},
                                                        const Servable* sibling = nullptr);

  const ModelSpec& spec() const { return spec_; }
  const ModelInterface& interface() const { return interface_; }
  control::CalbinShape shape() const;
  Executor& executor() const { return *executor_; }
  Assistance* assistance() const { return assistance_.get(); }  // Null without a helper.
  const BudgetedExperts* experts() const { return experts_.get(); }

  // These two call the drivers. Measure() fails only if the driver could not answer. Load() needs
  // the devices of `chips` to have been measured.
  absl::StatusOr<control::Measurement> Measure(const Chip& chip);
  absl::StatusOr<std::unique_ptr<ResidentModel>> Load(std::span<const Chip> chips, bool is_helper,
                                                      const std::stop_token& cancellation);

  // The reference is good until Forget().
  Residence& ResidenceOf(control::ReplicaId replica);
  void Forget(control::ReplicaId replica);
  // Hands the replica, whose golden has passed, to the executor. It does not block.
  void Attach(control::ReplicaId replica, bool is_helper, std::vector<std::string> chips);
  // Keeps a job of this program as the node's last failed one.
  void NoteFailedJob(int program, bool is_golden, const absl::Status& cause,
                     std::vector<std::string> chips) const;

  void CountRequest(bool is_refused);
  // Adds the counters, the KV figures and the rest that only an open calbin has.
  void AddTo(ModelReport& report, ReplicaReport& replica) const;
  void AddTo(LoadProgress& progress) const;

  // These are for the controller, which sets them under its own lock.
  control::VersionId version{};
  absl::Status refusal;  // Why it was last stopped.
  PrefixHints prefixes;

 private:
  struct Footprints {
    std::vector<absl::StatusOr<Footprint>> by_logical_chip;
    absl::StatusOr<Footprint> helper;
  };
  // A driver, and a device of that driver's. The chips of one device measure alike.
  using DeviceKey = std::pair<const Driver*, uint32_t>;

  Servable(const Surroundings& surroundings, ModelSpec spec, ModelInterface interface);
  absl::Status Arrange(std::span<const Chip> chips, std::vector<uint64_t> expert_uses);
  absl::Status CheckCanHoldAnswers() const;
  Executor::Options ExecutorOptions();
  void Record(const JobRecord& record);
  std::vector<std::string> ServingChips() const;
  void Tell(std::string kind, std::string message, bool is_warning,
            std::vector<std::string> requests = {}) const;
  uint32_t kv_pages() const;

  const Surroundings& surroundings_;
  const ModelSpec spec_;
  const ModelInterface interface_;
  // These four are constant once it is open.
  std::shared_ptr<const Calbin> arranged_;       // What goes to its chips.
  std::unique_ptr<BudgetedExperts> experts_;     // Only with a budget.
  std::shared_ptr<const Calbin> helper_calbin_;  // These two only with a helper.
  std::unique_ptr<Assistance> assistance_;

  std::atomic<uint64_t> copied_bytes_ = 0;  // By the latest Load().

  mutable Mutex mutex_;
  std::map<DeviceKey, Footprints> footprints_ ABSL_GUARDED_BY(mutex_);
  std::map<control::ReplicaId, Residence> residences_ ABSL_GUARDED_BY(mutex_);
  ModelCounters counters_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const Track> track_ ABSL_GUARDED_BY(mutex_);

  // Last, so that its thread ends before what it reports to.
  std::unique_ptr<Executor> executor_;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_SERVABLE_H_
