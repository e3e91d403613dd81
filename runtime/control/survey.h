#ifndef BERTH_RUNTIME_CONTROL_SURVEY_H_
#define BERTH_RUNTIME_CONTROL_SURVEY_H_

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/control/node_state.h"

namespace berth::control {

// The planner's view of a node for one round: which chips can be used, which are claimed, and when
// the passing of time alone will next change an answer.
class Survey {
 public:
  // `node` must outlive it, and must not change meanwhile.
  Survey(const NodeState& node, Instant now);

  const NodeState& node() const { return node_; }
  Instant now() const { return now_; }

  // Whether `time` has come. If not, the planner asks to be called again then.
  bool HasCome(Instant time);
  Instant wake_at() const { return wake_at_; }

  // A reset that reaches the chip is running or is due, so no work may start there.
  bool IsFenced(ChipIndex chip) const { return chips_[chip].is_fenced; }
  bool IsUsable(ChipIndex chip) const;
  bool AreUsable(const Chips& chips) const;
  // It has been unusable for so long that its models should not wait for it.
  bool IsLongTroubled(ChipIndex index);
  // One action has had it for a while.
  bool IsBusy(ChipIndex chip) const;

  // Takes the chips for an exclusive action of this round, unless one of them is taken.
  bool Claim(const Chips& chips);

  // Null if there is none.
  const RunningAction* ActionOn(ReplicaId replica) const;
  // Those of the version that are for no replica: opens, measures and commits.
  std::vector<const Action*> OwnActionsOf(VersionId version) const;
  // Whether the replica's memory may stay taken for a long time, or for good.
  bool IsStuck(const Replica& replica);

 private:
  struct Chip {
    bool is_fenced = false;
    std::optional<Instant> claimed_since;
  };

  const NodeState& node_;
  const Instant now_;
  Instant wake_at_ = Instant::max();
  std::vector<Chip> chips_;
  std::map<ReplicaId, const RunningAction*> on_replicas_;
  std::multimap<VersionId, const Action*> on_versions_;
};

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_SURVEY_H_
