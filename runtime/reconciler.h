#ifndef BERTH_RUNTIME_RECONCILER_H_
#define BERTH_RUNTIME_RECONCILER_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "runtime/node.h"

namespace berth {

// Makes the chips match what is wanted. A load, a recovery, a move and a restart are
// all the same loop: notice faults, reset the chips that need it, and bring up the
// deployments that want chips. Others only change what is wanted and call it.
//
// Every call needs the node's `control`.
class Reconciler {
 public:
  // How often a calbin that has never been ready is tried before it is taken for the
  // cause. One that has been ready is tried for as long as its chips can be reset.
  static constexpr int kMaxLoadAttempts = 4;
  static constexpr int kMaxRestoreAttempts = 16;

  explicit Reconciler(Node& node) : node_(node) {}

  // On return each chip is healthy or failed, and no deployment wants chips.
  void Reconcile();

  // Frees the deployment's memory once its job in flight is over. Its requests stay.
  void Release(Deployment& deployment);
  // Release(), and it will be brought up again wherever it can go.
  void Move(Deployment& deployment);
  // Release(), and its requests fail with `why`. `state` is kFailed or kSuspended.
  void Stop(Deployment& deployment, ModelState state, const absl::Status& why);
  // Gives failed and suspended deployments another try.
  void ReviveAll();

  // Puts the chip up for a reset of at least this level.
  void Suspect(ChipIndex chip, uint32_t level, std::string_view reason);

  // For changes that no caller can be refused for: a failure becomes an event.
  void SaveOrWarn();

 private:
  void CollectFaults();
  void CheckChips();
  // Suspects the chips that may have caused the failure of a detached deployment.
  void Diagnose(Deployment& deployment, const JobFailure& failure);
  void Pause(Deployment& deployment, Executor::Job in_flight);
  void DropResidence(Deployment& deployment);

  void ResetChip(ChipIndex chip);
  absl::Status ResetAndCheck(ChipIndex chip, uint32_t level);
  void FailChip(ChipIndex chip, std::string_view why);
  void FinishRecoveries();

  void TendHelpers();
  absl::Status BringUpHelper(Deployment& deployment);
  void DismissHelpersOn(std::span<const ChipIndex> chips, const std::string& why);
  void DismissHelper(Deployment& deployment, const std::string& why);

  void BringUp(Deployment& deployment);
  void Unplaced(Deployment& deployment, const absl::Status& why, bool last_try);
  void Retry(Deployment& deployment, const absl::Status& cause, bool last_try);
  void Publish(Deployment& deployment);
  void Enter(Deployment& deployment, ModelState state);

  Node& node_;
  bool save_is_failing_ = false;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_RECONCILER_H_
