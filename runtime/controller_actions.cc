// The part of the Controller that runs actions. Each is prepared under the lock, which is the only
// time that it reads the node, and then runs without it.

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/controller.h"
#include "runtime/state_conversions.h"

namespace berth {
namespace {

using control::Action;
using control::Instant;
using control::ModelVersion;
using control::NodeState;
using control::Outcome;

// How long a reset waits for its charge to be stored, in case it takes the server down with it.
constexpr auto kSavePatience = std::chrono::milliseconds(100);

std::string WhyHelperLeaves(const NodeState& node, ChipIndex index) {
  const control::ChipStatus& chip = node.chips()[index];
  if (!node.IsInService(index)) return "its chip is out of service";
  if (chip.cordon.drained) return "its chip is drained";
  return chip.condition == control::ChipStatus::Condition::kRecovering ? "its chip is being reset"
                                                                       : "it is being reloaded";
}

}  // namespace

void Controller::Start(const Action& action) {
  Work work;
  if (action.kind == Action::Kind::kReset) {
    work = [this, action](const std::stop_token& stop) { return Reset(action, stop); };
  } else if (action.kind == Action::Kind::kOpen) {
    work = PrepareOpen(node_.versions().at(action.version));
  } else if (action.kind == Action::Kind::kCommit) {
    work = PrepareCommit(node_.versions().at(action.version));
  } else {
    work = PrepareOnChips(action);
  }
  pool_.Run([this, id = action.id, work = std::move(work),
             cancellation = cancellations_[action.id].get_token()] {
    const Outcome outcome = work(cancellation);
    Change([&](NodeState& node, Servables&, Instant now) {
      mutex_.AssertHeld();
      cancellations_.erase(id);
      // One that the destructor cancelled says nothing about its chips.
      if (is_running_) node.Finish(id, outcome, now);
    });
  });
}

absl::StatusOr<std::shared_ptr<Servable>> Controller::Open(const ModelSpec& spec,
                                                           std::vector<uint64_t> expert_uses,
                                                           const Servable* sibling) {
  // One healthy chip of each kind that the model could go on.
  std::map<std::string, Chip> by_kind;
  Read([&](const NodeState& node, const Servables&) {
    for (ChipIndex index = 0; spec.expert_budget_bytes > 0 && index < node.chips().size();
         ++index) {
      const control::ChipStatus& chip = node.chips()[index];
      const control::ChipFacts& facts = node.topology()[index];
      if (node.IsInService(index) && !chip.silent_since && !chip.ladder.demanded() &&
          (spec.pinned_chips.empty() || std::ranges::count(spec.pinned_chips, facts.id) > 0))
        by_kind.emplace(facts.kind, fleet_.chip(index));
    }
  });
  std::vector<Chip> chips;
  for (const auto& [kind, chip] : by_kind) chips.push_back(chip);
  return Servable::Open(surroundings_, spec, chips, std::move(expert_uses), sibling);
}

Controller::Work Controller::PrepareOpen(const ModelVersion& version) {
  // Its file may have been replaced since another replica opened it.
  std::shared_ptr<Servable> sibling;
  for (const auto& other : OpenReplicas(node_, servables_, version.spec.name, /*takes_any=*/true)) {
    if (!version.must_reopen && AreInterchangeable(other->spec(), version.spec)) sibling = other;
  }
  return [this, id = version.id, spec = version.spec, sibling,
          uses = expert_uses_[version.id]](const std::stop_token&) -> Outcome {
    absl::StatusOr<std::shared_ptr<Servable>> servable = Open(spec, uses, sibling.get());
    if (!servable.ok()) return {.status = servable.status()};
    const control::CalbinShape shape = (*servable)->shape();
    const MutexLock lock(mutex_);
    (*servable)->version = id;
    // What it had before, if anything, is destroyed after the lock is released.
    servables_[id].swap(*servable);
    // The version may have begun to close meanwhile, and waits to hear that from its executor.
    servables_[id]->executor().NotifyWhenIdle();
    return {.shape = shape};
  };
}

Controller::Work Controller::PrepareCommit(const ModelVersion& version) {
  state::Change change;
  const control::Replica* replica = version.Newest(/*is_helper=*/false);
  *change.add_models() = ToStored(
      version.spec, fleet_.topology().Ids(replica != nullptr ? replica->chips() : Chips()));
  return [this, change](const std::stop_token&) -> Outcome {
    return {.status = writer_->Save(change)};
  };
}

Controller::Work Controller::PrepareOnChips(const Action& action) {
  ChipActions::Subject subject = {.servable = servables_.at(action.version)};
  if (action.kind != Action::Kind::kMeasure) {
    const control::Replica& replica = node_.versions().at(action.version).Get(action.replica);
    subject.is_helper = replica.is_helper();
    subject.reserved_bytes = replica.memory().bytes;
    if (replica.is_helper())
      subject.helper_leaves_because = WhyHelperLeaves(node_, action.chips[0]);
  }
  for (const ChipIndex chip : action.chips) {
    const auto found = action.neighbours.find(chip);
    subject.neighbours.push_back(found != action.neighbours.end() ? servables_.at(found->second)
                                                                  : nullptr);
  }
  return [this, action, subject = std::move(subject)](const std::stop_token& cancellation) {
    Outcome outcome = chip_actions_.Run(action, subject, cancellation);
    if ((!outcome.status.ok() || outcome.fault) && !cancellation.stop_requested())
      outcome.health = Examine(action.chips);
    return outcome;
  };
}

Outcome Controller::Reset(const Action& action, const std::stop_token& cancellation) {
  writer_->Flush(kSavePatience);
  const ChipSnapshot before = monitors_->Fresh({action.target})[0];
  const berth_status status = before.health.status;
  Outcome outcome = chip_actions_.Reset(action, cancellation);
  if (!before.silent_for) {
    outcome.health_before =
        absl::StrCat(status == BERTH_OK            ? "well"
                     : status == BERTH_DEVICE_LOST ? "lost"
                                                   : "faulted",
                     ", with ", before.health.jobs_in_flight, " jobs in flight");
  }
  abandoned_jobs_.Sweep();
  return outcome;
}

std::vector<control::ChipHealth> Controller::Examine(const Chips& chips) const {
  std::vector<control::ChipHealth> found;
  for (const ChipIndex index : chips) {
    std::optional<uint64_t> epoch;
    Read([&](const NodeState& node, const Servables&) {
      const control::ChipStatus& chip = node.chips()[index];
      if (node.IsInService(index) && !chip.is_resetting) epoch = chip.epoch;
    });
    if (!epoch) continue;
    found.push_back(chip_actions_.Examine(index));
    found.back().epoch = *epoch;
  }
  return found;
}

}  // namespace berth
