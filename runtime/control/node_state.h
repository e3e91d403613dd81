#ifndef BERTH_RUNTIME_CONTROL_NODE_STATE_H_
#define BERTH_RUNTIME_CONTROL_NODE_STATE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/control/chip_status.h"
#include "runtime/control/ledger.h"
#include "runtime/control/model_version.h"
#include "runtime/control/step.h"

namespace berth::control {

// The versions that share a ModelSpec::key(). While it has a candidate or a leaving version, other
// loads and unloads of the name must wait.
struct ModelEntry {
  bool is_busy() const { return candidate || leaving; }
  // The one that reports show.
  VersionId shown() const { return current ? *current : candidate ? *candidate : leaving.value(); }

  std::optional<VersionId> current;
  std::optional<VersionId> candidate;
  std::optional<VersionId> leaving;
};

struct RunningAction {
  Action action;
  std::optional<Instant> cancelled_at;
  bool is_overdue = false;
  Chips restarted;  // For a reset: its chips that were asked to be reset again meanwhile.
  std::vector<ReplicaId> idle_replicas;  // For a reset: those whose jobs it will have ended.
};

// What has changed that should be stored, although no caller asked for it.
struct Unsaved {
  bool chips = false;  // Failures and reset budgets.
  std::set<VersionId> placements;
};

// Everything that is wanted of a node and everything that has been observed of it.
//
// It is the planner's input. It changes in three ways only: a control call changes what is wanted,
// an observation arrives, or a step of the planner's is applied. It does no I/O and reads no clock,
// so a test can drive it alone. Not thread-safe.
class NodeState {
 public:
  // `topology` must outlive it.
  NodeState(const Topology& topology, const Policy& policy);
  NodeState(const NodeState&) = delete;
  NodeState& operator=(const NodeState&) = delete;

  const Topology& topology() const { return topology_; }
  const Policy& policy() const { return policy_; }
  const Ledger& ledger() const { return ledger_; }
  const ResetBudget& budget() const { return budget_; }
  const std::vector<ChipStatus>& chips() const { return chips_; }
  const std::map<std::string, VirtualDevice>& virtual_devices() const { return virtual_devices_; }
  const std::map<std::string, ModelEntry>& models() const { return models_; }
  // The versions that reports show for each replica of a model, by its node-wide name.
  std::vector<const ModelVersion*> ReplicasOf(const std::string& name) const;
  // Null unless that key has a current version.
  const ModelVersion* Current(const std::string& key) const;
  const std::map<VersionId, ModelVersion>& versions() const { return versions_; }
  const std::map<ActionId, RunningAction>& actions() const { return actions_; }
  uint64_t last_generation() const { return last_generation_; }
  // Rises whenever a model that had no place may have one.
  uint64_t capacity_epoch() const { return capacity_epoch_; }
  bool IsInService(ChipIndex chip) const;
  // A recovery is charged once, and not while a calbin may be the cause of the fault.
  bool ResetSpendsBudget(ChipIndex chip, uint32_t level) const;
  // Whether the calbin has lately made such chips fail, and must not be tried on them yet.
  bool IsBanned(const std::string& digest, ChipIndex chip, Instant now) const;

  // What is wanted. The caller has checked each change (see changes.h). In wanted_changes.cc.
  void PutVirtualDevice(const VirtualDevice& device);
  void EraseVirtualDevice(const std::string& name);
  void SetCordon(ChipIndex chip, Cordon cordon, Instant now);
  // Starts a load. The name must not be busy.
  VersionId AddCandidate(ModelSpec spec, CalbinShape shape);
  // Starts an unload. The name must have a current version, and must not be busy.
  VersionId Retire(const std::string& name, Instant now);
  // An operator's reset, which puts failed chips back in service and refills their budgets.
  void RequestReset(const Chips& chips, Instant now);
  // Ends the back-off of the stopped models that belong on these chips, and returns them.
  std::vector<VersionId> RetryNow(const Chips& chips);

  // Sets free memory aside for a test of the first of `chips`, which must have no other test. A
  // load that needs that memory waits for EndTest().
  void BeginTest(const Chips& chips, std::vector<uint64_t> bytes);
  void EndTest(ChipIndex chip);
  bool IsUnderTest(ChipIndex chip) const { return tests_.contains(chip); }
  // Takes a healthy chip out of service, because a test found that it gives wrong results.
  void FailTestedChip(ChipIndex chip, std::string reason, Instant now);

  // What an earlier server stored. These come before any step.
  VersionId RestoreModel(ModelSpec spec, std::vector<std::string> last_chips);
  void RestoreFailure(ChipIndex chip, std::string reason, std::string advice = "");
  void RestoreHistory(ResetBudget::History recoveries, uint64_t last_generation);

  // Observations, in observations.cc. One about a version that has been removed is ignored.
  void ObserveHealth(const ChipHealth& health, Instant now);
  void ObserveSilence(ChipIndex chip, bool is_silent, Instant now);
  // The executor, or its helper, has stopped at a fault.
  void NoteFault(VersionId version, bool is_helper);
  // The version has no request left.
  void NoteIdle(VersionId version, Instant now);
  // A version that is on demand has a request.
  void NoteDemand(VersionId version, Instant now);
  // Every action that was started must be finished once, even if it was cancelled.
  void Finish(ActionId id, const Outcome& outcome, Instant now);

  // Records a step that Plan() has just given. It completes the action of a Start. In steps.cc.
  void Apply(Step& step, Instant now);

  bool has_unsaved() const { return unsaved_.chips || !unsaved_.placements.empty(); }
  // Both return what has gathered since they were last called.
  std::vector<Event> TakeEvents() { return std::exchange(events_, {}); }
  Unsaved TakeUnsaved() { return std::exchange(unsaved_, {}); }

 private:
  void Do(step::Start& start, Instant now);
  void Do(const step::Cancel& cancel, Instant now);
  void Do(const step::Reserve& reserve, Instant now);
  void Do(const step::Attach& attach, Instant now);
  void Do(const step::Abandon& abandon, Instant now);
  void Do(const step::SkipHelper& skip, Instant now);
  void Do(const step::CloseIntake& close, Instant now);
  void Do(const step::ReopenIntake& reopen, Instant now);
  void Do(const step::EndRequests& end, Instant now);
  void Do(const step::Stop& stop, Instant now);
  void Do(const step::AddFollower& add, Instant now);
  void Do(const step::RetireFollower& retire, Instant now);
  void Do(const step::FreeName& free, Instant now);
  void Do(const step::Remove& remove, Instant now);
  void Do(const step::Suspect& suspect, Instant now);
  void Do(const step::FailChip& fail, Instant now);
  void Do(const step::RecoverChip& recover, Instant now);
  void BeginOnReplica(Action& action);
  void GiveUp(const Action& action, Instant now);

  // Resets, in resets.cc.
  struct Suspicion {
    uint32_t level = 0;
    std::string reason;
    std::string culprit;
    bool spends_budget = true;
  };
  void SuspectChip(ChipIndex index, Suspicion suspicion, Instant now);
  void BeginReset(RunningAction& reset, Instant now);
  void EndReset(const RunningAction& reset, const Outcome& outcome, Instant now);
  // The witness has passed there, so earlier resets say nothing against the chip.
  void Exonerate(ChipIndex index);

  // The outcomes of a model's actions, and who is to blame for a failure. In blame.cc.
  void FinishOnReplica(const RunningAction& running, const Outcome& outcome, Instant now);
  void JudgeFault(ModelVersion& version, Replica& replica, const JobFault& fault, Instant now);
  void JudgeHelper(ModelVersion& version, Replica& helper, const Outcome& outcome, Instant now);
  void JudgeWitness(ModelVersion& version, Replica& replica, const Outcome& outcome, Instant now);
  void CountError(ModelVersion& version, const Chips& chips, const absl::Status& cause,
                  Instant now);
  void Condemn(ModelVersion& version, const Chips& chips, const absl::Status& cause,
               milliseconds longest_backoff);
  bool HasPassedOn(const ModelVersion& version, const Chips& chips) const;
  bool IsUnderSuspicion(const Chips& chips) const;

  ModelVersion& AddVersion(ModelSpec spec);
  Replica& ReplicaOf(VersionId version, ReplicaId replica);
  void Promote(ModelVersion& candidate, Instant now);
  void BeginRetiring(ModelVersion& version, Instant close_by, std::string_view reason);
  void Note(std::string_view kind, const ModelSpec& model, std::string message);
  void Warn(std::string_view kind, const ModelSpec& model, std::string message);
  void Tell(std::string_view kind, ChipIndex chip, std::string message, bool is_warning);

  const Topology& topology_;
  const Policy policy_;
  Ledger ledger_;  // Before the replicas that hold its reservations.
  ResetBudget budget_;
  std::vector<ChipStatus> chips_;
  std::map<std::string, VirtualDevice> virtual_devices_;
  std::map<std::string, ModelEntry> models_;
  std::map<VersionId, ModelVersion> versions_;
  std::map<ActionId, RunningAction> actions_;
  const ModelSpec test_spec_ = {.name = "(a test)"};
  std::map<ChipIndex, std::unique_ptr<Ledger::Reservation>> tests_;

  // A calbin's digest, and a kind of chip.
  using Pairing = std::pair<std::string, std::string>;
  std::set<Pairing> passed_;
  std::map<Pairing, Instant> banned_until_;

  uint64_t last_id_ = 0;
  uint64_t last_generation_ = 0;
  uint64_t capacity_epoch_ = 0;
  std::vector<Event> events_;
  Unsaved unsaved_;
};

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_NODE_STATE_H_
