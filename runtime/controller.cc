#include "runtime/controller.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "driver_shim/plugin.h"
#include "runtime/control/planner.h"
#include "runtime/state_conversions.h"

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;
using control::Instant;
using control::NodeState;
namespace step = control::step;

control::Policy PolicyOf(const RuntimeOptions& options) {
  control::Policy policy = {.reset_timeout = options.reset_timeout,
                            .drain_timeout = options.drain_timeout,
                            .replace_timeout = options.replace_timeout,
                            .helper_retry = options.calm_period,
                            .move_after = options.move_after,
                            .reset_budget = options.reset_budget,
                            .reset_window = options.reset_window};
  // An action may wait for the watchdog, which must be the first to notice.
  policy.action_timeout = std::max(policy.action_timeout, 4 * options.watchdog);
  return policy;
}

// It is opened now, since a recovery may come when no file can be.
std::shared_ptr<const Calbin> OpenWitness(EventLog& events) {
  const absl::StatusOr<std::filesystem::path> path = FindDriverFile("witness.calbin");
  const auto witness = path.ok() ? Calbin::Open(*path) : path.status();
  if (witness.ok()) return *witness;
  events.Add({.kind = "witness_missing",
              .subject = "server",
              .message = absl::StrCat("only other models can show whether a chip is to blame for a "
                                      "wrong golden: ",
                                      witness.status().message()),
              .is_warning = true});
  return nullptr;
}

EventLog& WithStoredEvents(EventLog& events, const state::State& stored) {
  events.Restore(EventsOf(stored));
  return events;
}

}  // namespace

Controller::Controller(RuntimeOptions options, Fleet fleet, std::optional<StateFolder> folder,
                       const state::State& stored)
    : options_(std::move(options)),
      fleet_(std::move(fleet)),
      events_(options_.on_event),
      requests_(options_.on_request),
      kept_(options_.state_folder.empty() ? "" : options_.state_folder / "history",
            options_.history_budget_bytes),
      surroundings_{.options = options_,
                    .events = WithStoredEvents(events_, stored),
                    .requests = requests_,
                    .timeline = timeline_,
                    .turns = turns_,
                    .kept = kept_,
                    .on_fault =
                        [this](const Servable& servable, bool is_helper) {
                          Change([&](NodeState& node, Servables&, Instant) {
                            node.NoteFault(servable.version, is_helper);
                          });
                        },
                    .on_idle =
                        [this](const Servable& servable) {
                          Change([&](NodeState& node, Servables&, Instant now) {
                            // It may have been reopened and closed again since it was idle.
                            if (servable.executor().load().requests() == 0)
                              node.NoteIdle(servable.version, now);
                          });
                        },
                    .on_wrong_numbers = std::bind_front(&Controller::SuspectAnswers, this),
                    .has_standby =
                        [this](const Servable& servable) {
                          const MutexLock lock(mutex_);
                          return !StandbysOf(servable).empty();
                        },
                    .hand_over = std::bind_front(&Controller::HandOver, this)},
      chip_actions_(fleet_, options_, OpenWitness(events_)),
      node_(fleet_.topology(), PolicyOf(options_)) {
  {
    const MutexLock lock(mutex_);
    auto model = stored.models().begin();
    for (const control::VersionId version : Restore(stored, node_)) {
      expert_uses_[version] = {model->expert_uses().begin(), model->expert_uses().end()};
      ++model;
    }
    for (const auto& [name, device] : node_.virtual_devices()) turns_.SetWeight(name, device.share);
  }
  writer_.emplace(std::move(folder), stored, events_,
                  [this](bool with_counters) { return Observe(with_counters); });
  const auto on_unwell = [this](ChipIndex chip) {
    for (const control::ChipHealth& health : Examine({chip}))
      Change([&](NodeState& node, Servables&, Instant now) { node.ObserveHealth(health, now); });
  };
  const auto is_idle = [this](ChipIndex chip) {
    bool result = false;
    Read([&](const NodeState& node, const Servables&) {
      const control::ChipStatus& status = node.chips()[chip];
      result = status.cordon.drained || status.condition == control::ChipStatus::Condition::kFailed;
    });
    return result;
  };
  {
    // Under the lock, since a monitor that calls back must find `monitors_` set.
    const MutexLock lock(mutex_);
    monitors_.emplace(fleet_, options_.health_interval,
                      HealthMonitors::Listener{on_unwell, [this] { UpdateSilence(); }, is_idle});
    is_running_ = true;
    Advance(clock_.Now());
  }
  timer_thread_ = std::thread(&Controller::Tick, this);
}

Controller::~Controller() {
  {
    const MutexLock lock(mutex_);
    is_running_ = false;
    for (auto& [id, cancellation] : cancellations_) cancellation.request_stop();
    timer_.NotifyAll();
  }
  timer_thread_.join();
  monitors_->Stop();
  pool_.Finish();
  writer_.reset();

  Servables servables;
  {
    const MutexLock lock(mutex_);
    servables.swap(servables_);
  }
  // Closing the drivers ends every job, and only then may their buffers go.
  std::stop_source give_up;
  give_up.request_stop();
  std::vector<std::unique_ptr<ResidentModel>> residences;
  for (const auto& [version, servable] : servables) {
    if (servable->assistance() != nullptr)
      residences.push_back(servable->assistance()->Withdraw("").helper);
    residences.push_back(servable->executor().Detach(give_up.get_token()).residence);
  }
  fleet_.CloseDrivers();
}

void Controller::Read(Reader read) const {
  const MutexLock lock(mutex_);
  read(node_, servables_);
}

void Controller::Change(Changer change) {
  {
    const MutexLock lock(mutex_);
    const Instant now = clock_.Now();
    change(node_, servables_, now);
    Advance(now);
  }
  events_.Deliver();
}

void Controller::Advance(Instant now) {
  if (!is_running_) return;
  const Instant wake_at = control::Advance(node_, now, [this](const control::Step& step) {
    mutex_.AssertHeld();
    CarryOut(step);
  });
  for (Event& event : node_.TakeEvents()) events_.Add(std::move(event));
  if (node_.has_unsaved()) writer_->Flush();
  if (wake_at < std::exchange(wake_at_, wake_at)) timer_.NotifyAll();
  changed_.NotifyAll();
}

Servable* Controller::ServableOf(control::VersionId version) const {
  const auto found = servables_.find(version);
  return found != servables_.end() ? found->second.get() : nullptr;
}

void Controller::CarryOut(const control::Step& step) {
  if (const auto* start = std::get_if<step::Start>(&step)) {
    Start(start->action);
  } else if (const auto* cancel = std::get_if<step::Cancel>(&step)) {
    cancellations_.at(cancel->action).request_stop();
  } else if (const auto* attach = std::get_if<step::Attach>(&step)) {
    const control::Replica& replica = node_.versions().at(attach->version).Get(attach->replica);
    ServableOf(attach->version)
        ->Attach(replica.id(), replica.is_helper(), fleet_.topology().Ids(replica.chips()));
  } else if (const auto* skip = std::get_if<step::SkipHelper>(&step)) {
    ServableOf(skip->version)->assistance()->ExplainAbsence(std::string(skip->why.message()));
  } else if (const auto* close = std::get_if<step::CloseIntake>(&step)) {
    if (Servable* servable = ServableOf(close->version)) {
      servable->executor().SetLeaving(close->reason == control::ModelVersion::ClosedFor::kDrain);
      servable->executor().NotifyWhenIdle();
    } else {
      node_.NoteIdle(close->version, clock_.Now());
    }
  } else if (const auto* reopen = std::get_if<step::ReopenIntake>(&step)) {
    if (Servable* servable = ServableOf(reopen->version)) servable->executor().SetLeaving(false);
  } else if (const auto* end = std::get_if<step::EndRequests>(&step)) {
    ServableOf(end->version)->executor().FailRequests(end->why);
  } else if (const auto* stop = std::get_if<step::Stop>(&step)) {
    if (Servable* servable = ServableOf(stop->version)) {
      servable->refusal = stop->why;
      servable->executor().FailRequests(node_.versions().at(stop->version).Unavailability());
    }
  } else if (const auto* freed = std::get_if<step::FreeName>(&step)) {
    const std::string& name = node_.versions().at(freed->version).spec.name;
    if (!node_.models().contains(name)) requests_.ForgetStatistics(name);
  } else if (const auto* remove = std::get_if<step::Remove>(&step)) {
    expert_uses_.erase(remove->version);
    if (auto entry = servables_.extract(remove->version))
      pool_.Run([servable = std::move(entry.mapped())] {});
  }
}

absl::Status Controller::Await(const Wait& wait, std::string_view what,
                               absl::FunctionRef<bool(const NodeState&)> holds) const {
  const std::stop_callback wake(wait.cancellation, [this] {
    const MutexLock lock(mutex_);
    changed_.NotifyAll();
  });
  const MutexLock lock(mutex_);
  while (!holds(node_)) {
    if (has_ended_waits_)
      return Error(absl::StatusCode::kUnavailable, "the server shut down before ", what);
    if (wait.cancellation.stop_requested())
      return Error(absl::StatusCode::kCancelled, "the call was cancelled before ", what);
    if (Clock::now() >= wait.deadline)
      return Error(absl::StatusCode::kDeadlineExceeded, "the deadline passed before ", what);
    changed_.WaitUntil(mutex_, std::min(wait.deadline, Clock::now() + std::chrono::hours(1)));
  }
  return absl::OkStatus();
}

void Controller::EndWaits() {
  const MutexLock lock(mutex_);
  has_ended_waits_ = true;
  changed_.NotifyAll();
}

void Controller::SuspectAnswers(const Servable& servable, Time since) {
  std::map<std::string, std::string> owners;  // By model.
  std::string chips;
  Read([&](const NodeState& node, const Servables&) {
    const auto own = node.versions().find(servable.version);
    if (own == node.versions().end()) return;
    const std::vector<std::string>& ids = own->second.last_chips;
    chips = absl::StrJoin(ids, ",");
    for (const auto& [id, version] : node.versions()) {
      if (std::ranges::find_first_of(version.last_chips, ids) != version.last_chips.end())
        owners.emplace(version.spec.name, version.spec.owner);
    }
  });
  for (const auto& [model, owner] : owners) {
    std::vector<std::string> ids = requests_.Suspect(model, since);
    if (ids.empty()) continue;
    events_.Publish({.kind = "answers_suspect",
                     .subject = model,
                     .message = absl::StrFormat(
                         "a probe on %s gave wrong numbers, so the answers of the last "
                         "%.3f s may be wrong. See `berth requests --suspect`. Requests: %d",
                         chips, ToSeconds(Clock::now() - since), ids.size()),
                     .is_warning = true,
                     .owner = owner,
                     .requests = std::move(ids)});
  }
}

std::vector<std::shared_ptr<Servable>> Controller::StandbysOf(const Servable& servable) const {
  auto standbys = OpenReplicas(node_, servables_, servable.spec().name, /*takes_any=*/false);
  std::erase_if(standbys, [&](const std::shared_ptr<Servable>& other) {
    return other.get() == &servable || !AreInterchangeable(other->spec(), servable.spec());
  });
  return standbys;
}

void Controller::HandOver(const Servable& servable, std::vector<Request>& requests) {
  const MutexLock lock(mutex_);
  const auto standbys = StandbysOf(servable);
  if (standbys.empty()) return;
  for (Request& request : std::exchange(requests, {})) {
    Executor& executor = ChooseReplica(standbys, request).executor();
    executor.Adopt(std::move(request));
  }
}

// Runs the planner when a deadline or a back-off has passed, and starts the probes.
void Controller::Tick() {
  const std::chrono::milliseconds probe_interval = options_.probe_interval;
  Clock::time_point next_probe = Clock::now() + probe_interval;
  while (true) {
    UpdateSilence();
    {
      const MutexLock lock(mutex_);
      if (!is_running_) return;
      const Instant before = clock_.Now();
      Clock::time_point due =
          Clock::now() + (std::min(wake_at_, before + RunningClock::kTick) - before);
      if (probe_interval.count() > 0) due = std::min(due, next_probe);
      timer_.WaitUntil(mutex_, due);
      if (const Instant now = clock_.Now(); now >= wake_at_) Advance(now);
      if (probe_interval.count() > 0 && Clock::now() >= next_probe) {
        next_probe = Clock::now() + probe_interval;
        for (const auto& [version, servable] : servables_) {
          if (node_.versions().at(version).ShownState() == ModelState::kReady)
            servable->executor().RequestProbe();
        }
      }
    }
    events_.Deliver();
  }
}

void Controller::UpdateSilence() {
  const MutexLock lock(mutex_);
  const Instant now = clock_.Now();
  bool has_changed = false;
  for (ChipIndex chip = 0; chip < node_.chips().size(); ++chip) {
    const bool is_silent = monitors_->IsSilent(chip);
    has_changed |= is_silent != node_.chips()[chip].silent_since.has_value();
    node_.ObserveSilence(chip, is_silent, now);
  }
  if (has_changed) Advance(now);
}

state::Observations Controller::Observe(bool with_counters) {
  const MutexLock lock(mutex_);
  control::Unsaved unsaved = node_.TakeUnsaved();
  state::Observations observed;
  observed.set_last_generation(node_.last_generation());
  if (unsaved.chips) AddChipHistory(node_, observed);
  for (auto next = servables_.begin(); with_counters && next != servables_.end(); ++next) {
    if (next->second->experts() != nullptr) unsaved.placements.insert(next->first);
  }
  for (const control::VersionId id : unsaved.placements) {
    const control::ModelVersion& version = node_.versions().at(id);
    if (version.role != control::ModelVersion::Role::kCurrent) continue;
    state::Model& placement = *observed.add_placements() = ToStored(
        {.name = version.spec.name, .digest = version.spec.digest, .replica = version.spec.replica},
        version.last_chips);
    if (const BudgetedExperts* experts = ServableOf(id)->experts()) {
      const std::vector<uint64_t> uses = experts->counters().uses;
      placement.mutable_expert_uses()->Add(uses.begin(), uses.end());
    }
  }
  return observed;
}

}  // namespace berth
