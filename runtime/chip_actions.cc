#include "runtime/chip_actions.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/utf8.h"
#include "calbin/state_groups.h"

namespace berth {

using control::Action;
using control::JobFault;
using control::Outcome;
using Verdict = Outcome::Verdict;

// One action on one replica.
class ChipActions::Call {
 public:
  Call(const ChipActions& actions, const Action& action, const Subject& subject,
       const std::stop_token& cancellation)
      : fleet_(actions.fleet_),
        watchdog_(actions.options_.watchdog),
        witness_(actions.witness_),
        action_(action),
        subject_(subject),
        servable_(*subject.servable),
        residence_(servable_.ResidenceOf(action.replica)),
        cancellation_(cancellation) {}

  Outcome Run() && {
    if (action_.kind == Action::Kind::kDetach) {
      Detach();
    } else if (EndOldJobs()) {
      residence_.witness.reset();
      if (action_.kind == Action::Kind::kRelease) {
        servable_.Forget(action_.replica);
        return {};
      }
      if (action_.kind == Action::Kind::kLoad) Load();
      if (action_.kind == Action::Kind::kGolden) Golden();
      if (action_.kind == Action::Kind::kWitness) Witness();
    }
    outcome_.job_may_be_running = IsInUse();
    return std::move(outcome_);
  }

 private:
  bool IsInUse() const {
    return (residence_.model != nullptr && residence_.model->in_use_by_device()) ||
           (residence_.witness != nullptr && residence_.witness->in_use_by_device());
  }

  // Frees the buffers of jobs that were given up. A job on a chip that has not been reset gets the
  // watchdog's time to end by itself. Returns whether all have ended.
  bool EndOldJobs() {
    constexpr auto kSlice = std::chrono::milliseconds(10);
    const std::vector<std::string> reset = fleet_.topology().Ids(action_.reset_chips);
    for (auto waited = kSlice.zero(); IsInUse(); waited += kSlice) {
      const bool is_last = waited >= watchdog_ || cancellation_.stop_requested();
      for (ResidentModel* model : {residence_.model.get(), residence_.witness.get()}) {
        if (model != nullptr) model->DiscardJobBuffers(reset, is_last ? kSlice.zero() : kSlice);
      }
      if (is_last) return !IsInUse();
    }
    return true;
  }

  void Note(const std::optional<JobFailure>& failure) {
    using enum JobFailure::Kind;
    if (!failure || failure->kind == kInterrupted) return;
    outcome_.fault = {.kind = failure->kind == kRefused    ? JobFault::Kind::kRefused
                              : failure->kind == kFailed   ? JobFault::Kind::kFailed
                              : failure->kind == kTimedOut ? JobFault::Kind::kTimedOut
                                                           : JobFault::Kind::kWrongNumbers,
                      .cause = failure->cause,
                      .stuck_chips = fleet_.topology().Find(failure->stuck_chips).value()};
  }

  void Load() {
    residence_.model.reset();
    std::vector<Chip> chips;
    for (const ChipIndex chip : action_.chips) chips.push_back(fleet_.chip(chip));
    auto model = servable_.Load(chips, subject_.is_helper, cancellation_);
    outcome_.status = model.status();
    if (model.ok()) residence_.model = *std::move(model);
  }

  std::optional<JobFailure> RunGolden(ResidentModel& model) const {
    const std::stop_callback interrupt(cancellation_, [&] { model.Interrupt(); });
    return model.RunGolden(watchdog_);
  }

  // A helper has no golden of its own: its model's probe tries it.
  void Golden() {
    outcome_.status = residence_.model->StartGeneration(action_.generation);
    if (!outcome_.status.ok() || subject_.is_helper) return;
    const std::optional<JobFailure> failure = RunGolden(*residence_.model);
    Note(failure);
    if (!failure || !failure->golden_program || absl::IsAborted(failure->cause)) return;
    servable_.NoteFailedJob(*failure->golden_program, /*is_golden=*/true, failure->cause,
                            fleet_.topology().Ids(action_.chips));
  }

  void Detach() {
    if (!subject_.is_helper) {
      Executor::Detached detached = servable_.executor().Detach(cancellation_);
      residence_.model = std::move(detached.residence);
      return Note(detached.fault);
    }
    Assistance::Withdrawn withdrawn =
        servable_.assistance()->Withdraw(subject_.helper_leaves_because);
    residence_.model = std::move(withdrawn.helper);
    outcome_.helper_had_worked = withdrawn.was_proven;
    Note(withdrawn.fault);
    // Withdrawing interrupts its job, which on a healthy chip is about to end.
    if (!outcome_.fault) EndOldJobs();
  }

  void Witness() {
    for (size_t i = 0; i < action_.chips.size(); ++i) {
      // After a job that does not end, the other chips are judged another time.
      Verdict verdict = IsInUse() ? Verdict::kPassed : RunWitness(i);
      if (verdict == Verdict::kUnknown && subject_.neighbours[i] != nullptr) {
        const std::optional<bool> passed = subject_.neighbours[i]->executor().Probe(cancellation_);
        if (passed) verdict = *passed ? Verdict::kPassed : Verdict::kFailed;
      }
      outcome_.verdicts.push_back(verdict);
    }
  }

  // Unknown if the chip cannot take it: a driver of native programs has none of Berth's ops.
  Verdict RunWitness(size_t i) {
    if (witness_ == nullptr) return Verdict::kUnknown;
    const Chip& chip = fleet_.chip(action_.chips[i]);
    const absl::StatusOr<Footprint> footprint =
        Footprint::Measure(*witness_, 0, chip, kGoldenPages, /*most_slots=*/1);
    const uint64_t room = action_.witness_room[i];
    if (!footprint.ok() || footprint->total_bytes() > room + subject_.reserved_bytes[i])
      return Verdict::kUnknown;
    if (footprint->total_bytes() > room) {
      residence_.model.reset();
      outcome_.freed_weights = true;
    }
    auto witness =
        ResidentModel::Load(witness_, {&chip, 1}, {&*footprint, 1}, kGoldenPages, cancellation_);
    if (!witness.ok() || !(*witness)->StartGeneration(0).ok()) return Verdict::kUnknown;
    const std::optional<JobFailure> failure = RunGolden(**witness);
    if ((*witness)->in_use_by_device()) residence_.witness = *std::move(witness);
    if (!failure) return Verdict::kPassed;
    Note(failure);
    return failure->kind == JobFailure::Kind::kRefused ? Verdict::kUnknown : Verdict::kFailed;
  }

  const Fleet& fleet_;
  const std::chrono::milliseconds watchdog_;
  const std::shared_ptr<const Calbin>& witness_;
  const Action& action_;
  const Subject& subject_;
  Servable& servable_;
  Residence& residence_;
  const std::stop_token& cancellation_;
  Outcome outcome_;
};

Outcome ChipActions::Run(const Action& action, const Subject& subject,
                         const std::stop_token& cancellation) const {
  if (action.kind != Action::Kind::kMeasure)
    return Call(*this, action, subject, cancellation).Run();
  absl::StatusOr<control::Measurement> measurement =
      subject.servable->Measure(fleet_.chip(action.chips[0]));
  if (!measurement.ok()) return {.status = measurement.status()};
  return {.measurement = *std::move(measurement)};
}

Outcome ChipActions::Reset(const Action& action, const std::stop_token& cancellation) const {
  const Chip& chip = fleet_.chip(action.target);
  const absl::Status status =
      chip.driver->Reset(chip.index, action.level, options_.reset_timeout, cancellation);
  if (!status.ok()) return {.status = status};
  const control::ChipHealth health = Examine(action.target);
  if (health.is_well) return {};
  return {.status = absl::InternalError("the chip is still unwell: " + health.reason),
          .health = {health}};
}

control::ChipHealth ChipActions::Examine(ChipIndex chip) const {
  const Chip& target = fleet_.chip(chip);
  const absl::StatusOr<berth_chip_health> health = target.driver->QueryHealth(target.index);
  if (!health.ok()) {
    return {.chip = chip,
            .is_well = false,
            .reset_level = BERTH_RESET_DOMAIN,
            .reason = std::string(health.status().message())};
  }
  return {.chip = chip,
          .is_well = health->status == BERTH_OK,
          .reset_level = std::min<uint32_t>(health->reset_level, BERTH_RESET_WORKER),
          .reason = GetText(health->reason),
          .advice = Printable(GetText(health->advice))};
}

}  // namespace berth
