#include "runtime/control/model_planner.h"

#include <algorithm>
#include <array>

#include "base/status.h"
#include "runtime/control/eviction.h"
#include "runtime/control/follower_planner.h"
#include "runtime/control/replica_planner.h"
#include "runtime/control/site.h"

namespace berth::control {
namespace {

using ClosedFor = ModelVersion::ClosedFor;
using Intake = ModelVersion::Intake;
using Kind = Action::Kind;
using Role = ModelVersion::Role;

// A restart with many models opens and measures this many at a time.
constexpr size_t kMaxPreparations = 8;

// Such a step ends the round, because the versions after it must be planned on its result.
bool ChangesWhatOthersFind(const Step& step) {
  const auto* start = std::get_if<step::Start>(&step);
  // A witness reserves memory as it starts.
  if (start != nullptr) return start->action.kind == Kind::kWitness;
  return !std::holds_alternative<step::Attach>(step);
}

class ModelPlanner {
 public:
  explicit ModelPlanner(Survey& survey) : survey_(survey), node_(survey.node()) {
    for (const auto& [id, running] : node_.actions()) {
      const Action& action = running.action;
      // One that is slow may be stuck, and must not hold up the others.
      if ((action.kind == Kind::kOpen || action.kind == Kind::kMeasure) &&
          !survey.HasCome(action.began + node_.policy().busy_after))
        ++preparations_;
    }
    for (ChipIndex chip = 0; chip < node_.chips().size(); ++chip) {
      if (survey.IsFenced(chip) || !node_.IsInService(chip) || node_.chips()[chip].cordon.drained)
        chips_to_leave_.push_back(chip);
    }
  }

  std::vector<Step> Plan() {
    std::array<std::vector<const ModelVersion*>, 4> by_urgency;
    for (const auto& [id, version] : node_.versions()) {
      if (version.spec.has_siblings()) {
        if (std::optional<Step> step = PlanFollowers(node_, version)) return {*std::move(step)};
      }
      if (!IsSettled(version)) by_urgency[UrgencyOf(version)].push_back(&version);
    }
    std::ranges::stable_sort(by_urgency.back(), {}, &ModelVersion::wanted_since);
    std::vector<Step> steps;
    for (const auto& versions : by_urgency) {
      for (const ModelVersion* version : versions) {
        std::optional<Step> step = Next(*version);
        if (!step) continue;
        const bool is_last = ChangesWhatOthersFind(*step);
        steps.push_back(*std::move(step));
        if (is_last) return steps;
      }
    }
    return steps;
  }

 private:
  // The usual case, which is kept quick because a node may have thousands of models.
  bool IsSettled(const ModelVersion& version) const {
    if (version.role != Role::kCurrent || version.intake != Intake::kOpen) return false;
    if (version.replicas.empty())
      return version.shape && version.is_asleep() && version.attempts.verdict.ok();
    if (version.replicas.size() != 1 || !version.spec.assist_chip.empty()) return false;
    const Replica& replica = version.replicas[0];
    return replica.state() == Replica::State::kServing && !replica.has_fault() &&
           !replica.is_abandoned() &&
           (chips_to_leave_.empty() || !Overlap(replica.chips(), chips_to_leave_));
  }

  size_t UrgencyOf(const ModelVersion& version) const {
    // Those on demand take turns, and must not keep an operator's load out.
    if (version.spec.is_on_demand) return 3;
    if (version.role != Role::kCandidate) return version.is_stopped() ? 1 : 0;
    const ModelVersion* old = Predecessor(version);
    return old != nullptr && old->is_swapping() ? 0 : 2;
  }

  const ModelVersion* Predecessor(const ModelVersion& candidate) const {
    return node_.Current(candidate.spec.name);
  }

  bool IsRunning(Kind kind, const ModelVersion& version) const {
    return std::ranges::count(survey_.OwnActionsOf(version.id), kind, &Action::kind) > 0;
  }

  std::optional<Step> Next(const ModelVersion& version) {
    if (auto step = PlanIntake(version)) return step;
    for (const Replica& replica : version.replicas) {
      if (auto step = PlanAbandonment(survey_, version, replica)) return step;
    }
    if (auto step = PlanVerdict(version)) return step;
    for (const Replica& replica : version.replicas) {
      if (auto step = PlanReplica(survey_, version, replica)) return step;
    }
    if (version.intake == Intake::kClosed)
      return version.role == Role::kRetiring ? PlanRemoval(version) : std::nullopt;
    if (!version.attempts.verdict.ok() || !survey_.HasCome(version.attempts.retry_at) ||
        IsRunning(Kind::kCommit, version))
      return std::nullopt;
    const Replica* replica = version.Newest(/*is_helper=*/false);
    if (replica == nullptr) return PlanFirstReplica(version);
    if (auto step = PlanMove(version, *replica)) return step;
    return PlanHelper(version, *replica);
  }

  std::optional<Step> PlanIntake(const ModelVersion& version) {
    if (version.intake == Intake::kOpen) {
      if (version.role != Role::kRetiring) return std::nullopt;
      return step::CloseIntake{version.id, ClosedFor::kRetirement};
    }
    if (version.role == Role::kCurrent) {
      const Replica* replica = version.Newest(/*is_helper=*/false);
      const bool is_over = version.is_swapping()
                               ? !node_.models().at(version.spec.name).candidate
                               : replica == nullptr || (!version.is_being_evicted() &&
                                                        !IsOnDrainedChip(node_, *replica));
      if (is_over) return step::ReopenIntake{version.id};
    }
    if (version.intake == Intake::kClosed || !survey_.HasCome(version.close_by))
      return std::nullopt;
    return step::EndRequests{
        version.id, absl::UnavailableError(version.closing_reason + " before the request ended")};
  }

  std::optional<Step> PlanVerdict(const ModelVersion& version) {
    if (version.attempts.verdict.ok() || IsRunning(Kind::kCommit, version)) return std::nullopt;
    const Replica* attached = version.Attached(/*is_helper=*/false);
    if (attached == nullptr || attached->is_abandoned())
      return step::Stop{version.id, version.attempts.verdict};
    // A move has failed, and the old place still serves.
    const Replica* newest = version.Newest(/*is_helper=*/false);
    if (newest != attached) return step::Abandon{version.id, newest->id()};
    if (version.intake != Intake::kOpen || !IsOnDrainedChip(node_, *attached)) return std::nullopt;
    return step::CloseIntake{version.id, ClosedFor::kDrain};
  }

  std::optional<Step> PlanRemoval(const ModelVersion& version) {
    const auto entry = node_.models().find(version.spec.key());
    if (entry != node_.models().end() && entry->second.leaving == version.id) {
      const auto is_stuck = [&](const Replica& replica) { return survey_.IsStuck(replica); };
      if (!std::ranges::all_of(version.replicas, is_stuck)) return std::nullopt;
      return step::FreeName{version.id};
    }
    if (!version.replicas.empty() || !survey_.OwnActionsOf(version.id).empty()) return std::nullopt;
    return step::Remove{version.id};
  }

  bool MayLookAgain(const std::optional<ModelVersion::Unplaced>& unplaced) {
    return !unplaced || unplaced->epoch != node_.capacity_epoch() ||
           survey_.HasCome(unplaced->retry_at);
  }

  std::optional<Step> PlanFirstReplica(const ModelVersion& version) {
    if (!version.shape || version.must_reopen) {
      if (!version.replicas.empty() || !survey_.OwnActionsOf(version.id).empty() ||
          preparations_ >= kMaxPreparations)
        return std::nullopt;
      ++preparations_;
      return step::Start{{.kind = Kind::kOpen, .version = version.id}};
    }
    if (version.is_asleep()) {
      if (version.role != Role::kCandidate) return std::nullopt;
      return step::Start{{.kind = Kind::kCommit, .version = version.id}};
    }
    if (!MayLookAgain(version.unplaced)) return std::nullopt;
    absl::StatusOr<Site> site = FindSite(survey_, version, {});
    if (site.ok()) return Take(version, *site, /*is_helper=*/false);

    const ModelVersion* old = version.role == Role::kCandidate ? Predecessor(version) : nullptr;
    if (old != nullptr && absl::IsResourceExhausted(site.status())) {
      // Both do not fit, so the old version must finish its requests and go first.
      site = FindSite(survey_, version, {.leaving = {old}});
      if (site.ok() && site->unmeasured) return Measure(version, *site->unmeasured);
      if (site.ok() && old->is_swapping()) return std::nullopt;
      if (site.ok()) return step::CloseIntake{old->id, ClosedFor::kSwap};
    }
    if (absl::IsResourceExhausted(site.status())) return PlanEviction(version, old, site.status());
    return step::Stop{version.id, site.status(), /*has_no_place=*/true};
  }

  // Evicts one model in a round: the last of the fewest that make room, which is surely needed.
  std::optional<Step> PlanEviction(const ModelVersion& version, const ModelVersion* old,
                                   const absl::Status& shortage) {
    SiteQuery query;
    if (old != nullptr) query.leaving = {old};
    for (const ModelVersion* other : Evictable(node_, version)) {
      query.leaving.push_back(other);
      const absl::StatusOr<Site> site = FindSite(survey_, version, query);
      if (!site.ok()) continue;
      if (site->unmeasured) return Measure(version, *site->unmeasured);
      if (!other->idle_since &&
          !survey_.HasCome(version.wanted_since + node_.policy().eviction_patience))
        return std::nullopt;
      return step::CloseIntake{other->id, ClosedFor::kEviction};
    }
    return step::Stop{version.id, shortage, /*has_no_place=*/true};
  }

  std::optional<Step> PlanMove(const ModelVersion& version, const Replica& replica) {
    if (replica.state() == Replica::State::kServing) {
      if (version.intake != Intake::kOpen || !IsOnDrainedChip(node_, replica)) return std::nullopt;
      absl::StatusOr<Site> site = FindSite(survey_, version, {});
      if (site.ok()) return Take(version, *site, /*is_helper=*/false);
      // If the new place needs some of the old one's room, the requests wait through the move.
      site = FindSite(survey_, version, {.leaving = {&version}});
      if (!site.ok()) return step::CloseIntake{version.id, ClosedFor::kDrain};
      if (site->unmeasured) return Measure(version, *site->unmeasured);
      return step::Abandon{version.id, replica.id()};
    }
    const auto is_troubled = [&](ChipIndex chip) { return survey_.IsLongTroubled(chip); };
    if (!version.spec.pinned_chips.empty() || replica.is_attached() ||
        std::ranges::none_of(replica.chips(), is_troubled))
      return std::nullopt;
    const absl::StatusOr<Site> site =
        FindSite(survey_, version,
                 {.must_be_ready = true, .leaving = {&version}, .leaves_quota_only = true});
    if (!site.ok()) return std::nullopt;
    if (site->unmeasured) return Measure(version, *site->unmeasured);
    return step::Abandon{version.id, replica.id(), /*is_stuck=*/true};
  }

  // A load is refused if it cannot have its helper. Later, the model does without.
  std::optional<Step> PlanHelper(const ModelVersion& version, const Replica& primary) {
    const auto is_helper_in_the_way = [&](const Replica& replica) {
      return replica.is_helper() && (!replica.is_abandoned() || !survey_.IsStuck(replica));
    };
    if (version.spec.assist_chip.empty() ||
        std::ranges::any_of(version.replicas, is_helper_in_the_way))
      return std::nullopt;
    const bool is_needed = version.role == Role::kCandidate && !version.has_had_helper;
    if (!is_needed &&
        (primary.state() != Replica::State::kServing || version.intake != Intake::kOpen ||
         !survey_.HasCome(version.helper_retry_at) || !MayLookAgain(version.helper_unplaced)))
      return std::nullopt;
    const absl::StatusOr<Site> site =
        Annotate(FindSite(survey_, version, {.is_helper = true}), "its helper");
    if (site.ok()) return Take(version, *site, /*is_helper=*/true);
    if (is_needed) return step::Stop{version.id, site.status(), /*has_no_place=*/true};
    const absl::StatusOr<Chips> chip = node_.topology().Find({&version.spec.assist_chip, 1});
    const bool is_drained = chip.ok() && node_.chips()[chip->front()].cordon.drained;
    return step::SkipHelper{
        version.id, is_drained ? absl::UnavailableError("its chip is drained") : site.status()};
  }

  std::optional<Step> Take(const ModelVersion& version, const Site& site, bool is_helper) {
    if (site.unmeasured) return Measure(version, *site.unmeasured);
    if (site.must_wait) return std::nullopt;
    return step::Reserve{version.id, is_helper, site.chips, site.bytes};
  }

  std::optional<Step> Measure(const ModelVersion& version, ChipIndex chip) {
    const auto is_measuring = [&](const Action* action) {
      return action->kind == Kind::kMeasure && action->chips[0] == chip &&
             !node_.actions().at(action->id).cancelled_at;
    };
    if (!survey_.IsUsable(chip) || preparations_ >= kMaxPreparations ||
        std::ranges::any_of(survey_.OwnActionsOf(version.id), is_measuring))
      return std::nullopt;
    ++preparations_;
    return step::Start{{.kind = Kind::kMeasure, .chips = {chip}, .version = version.id}};
  }

  Survey& survey_;
  const NodeState& node_;
  Chips chips_to_leave_;
  size_t preparations_ = 0;
};

}  // namespace

std::vector<Step> PlanModels(Survey& survey) { return ModelPlanner(survey).Plan(); }

}  // namespace berth::control
