#include "runtime/control/simulation/scenario.h"

#include <algorithm>
#include <functional>
#include <random>

#include "absl/strings/str_cat.h"
#include "runtime/control/changes.h"
#include "runtime/control/follower_planner.h"
#include "runtime/control/planner.h"
#include "runtime/control/simulation/invariants.h"

namespace berth::control {
namespace {

using Ailment = SimulatedHardware::Ailment;
using Golden = SimulatedCalbin::Golden;
using Kind = Action::Kind;
using std::chrono::minutes;
using std::chrono::seconds;

constexpr int kDisturbances = 40;
constexpr uint64_t kChipBytes = 100;
constexpr auto kWatchdog = seconds(10);
constexpr auto kHealthInterval = milliseconds(500);
// Longer than any back-off, ban or deadline.
constexpr auto kTimeToSettle = minutes(25);
// A domain with fewer real faults than this can have spent neither its ladder nor its budget.
constexpr int kFewFaults = 3;
// Board 0 is never disturbed. It has one model, which must never notice anything.
constexpr ChipIndex kFirstDisturbed = 2;
constexpr std::string_view kBystander = "bystander";

Topology RandomTopology(std::mt19937& random) {
  const bool resets_boards = random() % 2 == 0;
  const bool has_workers = random() % 2 == 0;
  std::vector<ChipFacts> chips;
  for (int32_t chip = 0, count = random() % 2 == 0 ? 6 : 8; chip < count; ++chip) {
    const int32_t board = chip / 2;
    chips.push_back({.id = absl::StrCat("b", board, "-", chip % 2),
                     .device = absl::StrCat("b", board),
                     .kind = "simulated",
                     .memory_bytes = kChipBytes,
                     .link_group = board,
                     .reset_groups = {chip, chip, resets_boards ? board : chip,
                                      has_workers ? board : BERTH_NO_GROUP}});
  }
  return Topology(std::move(chips));
}

class Scenario {
 public:
  Scenario(uint32_t seed, Coverage& coverage, std::ostream* trace)
      : random_(seed), coverage_(coverage), trace_(trace), topology_(RandomTopology(random_)) {
    for (const char* name : {"small", "medium", "large"})
      calbins_[name] = {.bytes = 15 + 25 * calbins_.size() + Below(10)};
    calbins_["split"] = {.bytes = 35, .chips = 2};
    calbins_["wrong"] = {.bytes = 20, .golden = Golden::kWrong};
    calbins_["faults"] = {.bytes = 20, .golden = Golden::kFaultsChip};
    calbins_["hangs"] = {.bytes = 20, .chips = 2, .golden = Golden::kHangsChip};
    calbins_["steady"] = {.bytes = 50};
    stored_[std::string(kBystander)] = {
        {.name = std::string(kBystander), .digest = "steady", .pinned_chips = {"b0-0"}}};
    Boot();
  }

  std::string Run() {
    for (int i = 0; i < kDisturbances && violation_.empty(); ++i) {
      // Mostly in bursts, so that things go wrong during recoveries.
      RunUntil(now_ + milliseconds(Below(Chance(4) ? 30'000 : Chance(2) ? 1000 : 30)));
      Disturb();
      React();
    }
    for (auto& [digest, calbin] : calbins_) calbin.is_missing = false;
    disk_fails_ = false;
    RunUntil(std::max(now_, hardware_.FrozenUntil(AllChips())) + kTimeToSettle);
    // A bad calbin is still tried now and then.
    for (int i = 0; i < 1000 && !queue_.empty(); ++i) RunUntil(queue_.begin()->first);
    Require(CheckSettled(*node_, hardware_, calbins_));
    for (const auto& [name, entry] : node_->models()) {
      const ModelSpec& spec = node_->versions().at(entry.shown()).spec;
      if (!entry.current || !stored_.contains(spec.name) ||
          (spec.replica == 0 && stored_[name].spec != spec) ||
          !HaveFollowersSettled(*node_, spec.name))
        Require("what is stored for " + spec.name + " is not what serves");
    }
    return violation_;
  }

 private:
  struct StoredModel {
    ModelSpec spec;
    std::vector<std::string> chips;
  };

  uint32_t Below(size_t limit) { return random_() % limit; }
  bool Chance(uint32_t one_in) { return Below(one_in) == 0; }
  ChipIndex AnyDisturbedChip() {
    return kFirstDisturbed + Below(topology_.size() - kFirstDisturbed);
  }
  Chips AllChips() const {
    Chips chips(topology_.size());
    for (ChipIndex chip = 0; chip < chips.size(); ++chip) chips[chip] = chip;
    return chips;
  }
  void Require(const std::string& violation) {
    if (violation_.empty()) violation_ = violation;
  }
  template <typename... Parts>
  void Trace(const Parts&... parts) {
    if (trace_ != nullptr)
      *trace_ << absl::StrCat(now_.time_since_epoch() / milliseconds(1), " ms: ", parts..., "\n");
  }

  // Starts a server from what is stored.
  void Boot() {
    const std::vector<ChipStatus> before = node_ ? node_->chips() : std::vector<ChipStatus>();
    queue_.clear();
    is_poll_due_ = false;
    bystander_generation_ = 0;
    hardware_.Restart();
    for (const ChipIndex chip : AllChips())
      At(std::max(now_, hardware_.chip(chip).frozen_until), [] {});
    node_.emplace(topology_, Policy{.reset_budget = 5 + Below(10)});
    for (ChipIndex chip = 0; chip < before.size(); ++chip) {
      node_->SetCordon(chip, before[chip].cordon, now_);
      if (before[chip].condition == ChipStatus::Condition::kFailed)
        node_->RestoreFailure(chip, before[chip].reason);
    }
    node_->PutVirtualDevice({.name = "team",
                             .chips = {"b1-0", "b1-1", "b2-0", "b2-1"},
                             .memory_quota_bytes = 130,
                             .owner = "team"});
    node_->PutVirtualDevice({.name = "guaranteed", .chips = {"b2-0"}, .reserved_bytes = 20});
    for (const auto& [name, model] : stored_) node_->RestoreModel(model.spec, model.chips);
    React();
  }

  void Disturb() {
    const uint32_t choice = Below(100);
    if (choice < 30) return Load();
    if (choice < 35) return Demand();
    if (choice < 43) return Unload();
    if (choice < 80) return Afflict();
    const ChipIndex chip = AnyDisturbedChip();
    if (choice < 90) {
      const bool closes = Chance(2);
      const Cordon cordon = {closes, closes && !Chance(4)};
      Trace("cordon ", topology_[chip].id, " ", cordon.cordoned, cordon.drained);
      node_->SetCordon(chip, cordon, now_);
    } else if (choice < 93) {
      Trace("operator resets ", topology_[chip].id);
      const Chips& chips = topology_.Reach(chip, BERTH_RESET_DOMAIN);
      node_->RequestReset(chips, now_);
      node_->RetryNow(chips);
    } else if (choice < 96) {
      disk_fails_ = !disk_fails_ && Chance(2);
    } else {
      Trace("crash");
      ++coverage_.crashes;
      calbins_["small"].is_missing = Chance(3);
      // As after a driver upgrade.
      if (Chance(4)) calbins_["medium"].golden = Golden::kWrong;
      Boot();
    }
  }

  void Load() {
    auto calbin = std::next(calbins_.begin(), Below(calbins_.size()));
    ModelSpec spec = {.name = absl::StrCat("m", Below(5)), .digest = calbin->first};
    const ChipIndex first = AnyDisturbedChip();
    // A calbin that harms chips is kept off board 0, as is its pin when it is replaced.
    if (Chance(2) || calbin->second.golden > Golden::kWrong) {
      spec.pinned_chips = {topology_[first].id};
      if (calbin->second.chips == 2) spec.pinned_chips.push_back(topology_[first ^ 1].id);
    } else if (Chance(3)) {
      spec.virtual_device = "team";
    }
    if (Chance(5)) spec.assist_chip = topology_[AnyDisturbedChip()].id;
    spec.is_on_demand = Chance(4);
    spec.replicas = spec.pinned_chips.empty() && Chance(3) ? 2 + Below(2) : 1;
    const absl::StatusOr<ModelSpec> whole = CompleteLoad(*node_, spec, /*replace=*/true, Scope());
    const auto entry = node_->models().find(spec.name);
    if (!whole.ok() || (entry != node_->models().end() && entry->second.is_busy())) return;
    // A load's forecast refuses this before the planner sees it.
    if (whole->is_on_demand && !whole->pinned_chips.empty() &&
        whole->pinned_chips.size() != calbin->second.chips)
      return;
    Trace("load ", spec.name, " from ", spec.digest, " assisted by ", spec.assist_chip);
    node_->AddCandidate(*whole, {calbin->second.chips, /*needs_links=*/true});
  }

  // Each on-demand model may get a request, which ends after a while.
  void Demand() {
    for (const auto& [id, version] : node_->versions()) {
      if (!version.spec.is_on_demand || !version.takes_requests() || Chance(3)) continue;
      Trace("demand ", version.spec.name);
      node_->NoteDemand(id, now_);
      At(now_ + milliseconds(Below(20'000)),
         [this, version = id] { node_->NoteIdle(version, now_); });
    }
  }

  void Unload() {
    const auto entry = node_->models().find(absl::StrCat("m", Below(5)));
    if (entry == node_->models().end() || entry->second.is_busy()) return;
    Trace("unload ", entry->first);
    stored_.erase(entry->first);
    node_->Retire(entry->first, now_);
  }

  void Afflict() {
    const ChipIndex index = AnyDisturbedChip();
    SimulatedHardware::Chip& chip = hardware_.chip(index);
    const uint32_t choice = Below(40);
    Trace("fault ", choice, " on ", topology_[index].id);
    int faults = 1;
    if (choice < 24) {
      hardware_.Afflict(index, static_cast<Ailment>(1 + choice % 4));
    } else if (choice < 27) {
      chip.glitches = 1;
    } else if (choice < 30) {
      chip.failing_loads += static_cast<int>(1 + Below(12));
      faults = 0;
    } else if (choice < 33) {
      ++chip.failing_resets;
    } else if (choice < 39) {
      const bool is_long = Chance(4);
      chip.frozen_until = std::max(chip.frozen_until, now_ + (is_long ? minutes(15) : seconds(20)));
      faults = is_long ? kFewFaults : 0;
      At(chip.frozen_until, [] {});
    } else {
      chip.is_dead = true;
      hardware_.Afflict(index, Ailment::kLost);
      faults = kFewFaults;
    }
    faults_[topology_.DomainName(index)] += faults;
  }

  void At(Instant time, std::function<void()> event) { queue_.emplace(time, std::move(event)); }

  void RunUntil(Instant end) {
    while (violation_.empty()) {
      const Instant next =
          std::min(queue_.empty() ? Instant::max() : queue_.begin()->first, wake_at_);
      if (next > end) break;
      now_ = next;
      if (!queue_.empty() && queue_.begin()->first == next)
        queue_.extract(queue_.begin()).mapped()();
      React();
    }
    now_ = end;
  }

  // Runs the planner, checks what it did, and has the monitors look if they would find anything.
  void React() {
    wake_at_ = Advance(*node_, now_, [this](const Step& step) { CarryOut(step); });
    for (const Event& event : node_->TakeEvents()) {
      Trace(event.kind, " ", event.subject, ": ", event.message);
      if (event.kind == "model_swapping") ++coverage_.swaps_in_place;
    }
    Require(CheckMemory(*node_));
    Require(CheckClaims(*node_));
    Require(CheckIndependence(*node_, now_));
    const ModelVersion& bystander = *LookUp(*node_, std::string(kBystander), Scope());
    if (bystander_generation_ == 0) bystander_generation_ = bystander.generation;
    if (bystander_generation_ != 0 && (bystander.generation != bystander_generation_ ||
                                       bystander.ShownState() != ModelState::kReady))
      Require("a model on an undisturbed board was paused");
    if (!is_poll_due_ && Poll(/*acts=*/false)) {
      is_poll_due_ = true;
      At(now_ + milliseconds(1 + Below(kHealthInterval.count())), [this] {
        is_poll_due_ = false;
        Poll(/*acts=*/true);
      });
    }
  }

  // What monitors and executors notice. Returns whether there is anything.
  bool Poll(bool acts) {
    bool has_news = false;
    for (ChipIndex index = 0; index < topology_.size(); ++index) {
      const ChipStatus& chip = node_->chips()[index];
      const bool is_frozen = now_ < hardware_.chip(index).frozen_until;
      const bool is_unwell = !is_frozen && node_->IsInService(index) && !chip.ladder.demanded() &&
                             !chip.is_resetting && !hardware_.Health(*node_, index).is_well;
      has_news |= is_unwell || is_frozen != chip.silent_since.has_value();
      if (acts) node_->ObserveSilence(index, is_frozen, now_);
      if (acts && is_unwell) node_->ObserveHealth(hardware_.Health(*node_, index), now_);
    }
    for (const auto& [id, version] : node_->versions()) {
      for (const Replica& replica : version.replicas) {
        if (replica.state() != Replica::State::kServing || !hardware_.IsAilingAny(replica.chips()))
          continue;
        has_news = true;
        if (!acts) continue;
        hardware_.SetFault(replica.id(), hardware_.FaultOn(replica.chips()).value());
        node_->NoteFault(id, replica.is_helper());
      }
    }
    return has_news;
  }

  void CarryOut(const Step& step) {
    ++coverage_.steps;
    if (const auto* start = std::get_if<step::Start>(&step)) {
      Start(start->action);
    } else if (const auto* cancel = std::get_if<step::Cancel>(&step)) {
      ++(cancel->is_overdue ? coverage_.overdue_actions : coverage_.preemptions);
      Trace("cancel ", static_cast<uint64_t>(cancel->action));
      if (node_->actions().at(cancel->action).action.awaits_jobs())
        At(now_ + milliseconds(1), [this, id = cancel->action] { End(id); });
    } else if (const auto* attach = std::get_if<step::Attach>(&step)) {
      hardware_.Attach(*node_, *attach);
      NoteAttach(node_->versions().at(attach->version));
    } else if (const auto* close = std::get_if<step::CloseIntake>(&step)) {
      At(now_ + milliseconds(Below(Chance(4) ? 400'000 : 100)),
         [this, version = close->version] { node_->NoteIdle(version, now_); });
    } else if (const auto* stop = std::get_if<step::Stop>(&step)) {
      stopped_.insert(stop->version);
    } else if (const auto* fail = std::get_if<step::FailChip>(&step)) {
      ++coverage_.failed_chips;
      if (faults_[topology_.DomainName(fail->chip)] < kFewFaults)
        Require("the healthy chip " + topology_[fail->chip].id + " was failed: " + fail->why);
    }
  }

  void NoteAttach(const ModelVersion& version) {
    coverage_.comebacks += stopped_.erase(version.id);
    if (version.role != ModelVersion::Role::kCurrent || version.spec.replica > 0 ||
        !stored_.contains(version.spec.name))
      return;
    std::vector<std::string>& chips = stored_[version.spec.name].chips;
    if (!chips.empty() && chips != version.last_chips) ++coverage_.moves;
    chips = version.last_chips;
  }

  void Start(const Action& action) {
    Trace("start ", static_cast<uint64_t>(action.id), " of kind ", static_cast<int>(action.kind),
          " on ", topology_.Join(action.chips), " for ",
          action.kind == Kind::kReset ? "" : node_->versions().at(action.version).spec.name);
    coverage_.loads += action.kind == Kind::kLoad ? 1 : 0;
    coverage_.resets += action.kind == Kind::kReset ? 1 : 0;
    coverage_.witnesses += action.kind == Kind::kWitness ? 1 : 0;
    hardware_.Begin(*node_, action);
    milliseconds time(1 + Below(action.kind == Kind::kLoad && Chance(5) ? 5000 : 50));
    const auto is_hung = [&](ChipIndex chip) {
      return hardware_.chip(chip).ailment == Ailment::kHung;
    };
    if (action.awaits_jobs() && std::ranges::any_of(action.chips, is_hung)) time += kWatchdog;
    if (action.kind == Kind::kCommit && !disk_fails_) {
      // A crash before the action ends finds it stored.
      const ModelSpec& spec = node_->versions().at(action.version).spec;
      stored_[spec.name] = {spec};
    }
    At(now_ + time, [this, id = action.id, fails = disk_fails_] { End(id, fails); });
  }

  void End(ActionId id, bool disk_fails = false) {
    const auto found = node_->actions().find(id);
    if (found == node_->actions().end()) return;
    const Action action = found->second.action;
    const Instant thaw = hardware_.FrozenUntil(action.chips);
    const Instant timeout = action.began + node_->policy().reset_timeout;
    Outcome outcome;
    if (action.kind == Kind::kCommit) {
      if (disk_fails) outcome.status = absl::ResourceExhaustedError("the disk is full");
    } else if (now_ >= thaw) {
      outcome = hardware_.End(*node_, action, found->second.cancelled_at.has_value());
    } else if (action.kind == Kind::kReset && now_ >= timeout) {
      outcome.status = absl::DeadlineExceededError("the reset did not end");
    } else {
      return At(action.kind == Kind::kReset ? std::min(thaw, timeout) : thaw,
                [this, id] { End(id); });
    }
    Trace("end ", static_cast<uint64_t>(id), ": ", outcome.status.message(),
          outcome.fault ? outcome.fault->cause.message() : "");
    node_->Finish(id, outcome, now_);
  }

  std::mt19937 random_;
  Coverage& coverage_;
  std::ostream* const trace_;
  const Topology topology_;
  std::string violation_;
  std::map<std::string, SimulatedCalbin> calbins_;  // By digest.
  SimulatedHardware hardware_{topology_, calbins_, violation_};
  std::map<std::string, StoredModel> stored_;
  std::map<std::string, int> faults_;  // The real ones, by domain.
  std::set<VersionId> stopped_;
  bool disk_fails_ = false;

  std::optional<NodeState> node_;
  Instant now_ = Instant() + seconds(1);
  Instant wake_at_ = Instant::max();
  std::multimap<Instant, std::function<void()>> queue_;
  bool is_poll_due_ = false;
  uint64_t bystander_generation_ = 0;
};

}  // namespace

std::string RunScenario(uint32_t seed, Coverage& coverage, std::ostream* trace) {
  return Scenario(seed, coverage, trace).Run();
}

}  // namespace berth::control
