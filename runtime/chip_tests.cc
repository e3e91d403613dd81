#include "runtime/chip_tests.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "calbin/state_groups.h"
#include "runtime/control/changes.h"

namespace berth {
namespace {

using control::Instant;
using control::NodeState;
using Condition = control::ChipStatus::Condition;
using Verdict = Diagnosis::Verdict;

bool IsReadyForTest(const NodeState& node, ChipIndex chip) {
  return !node.IsUnderTest(chip) && !node.chips()[chip].is_resetting &&
         node.chips()[chip].condition != Condition::kRecovering;
}

bool HasModels(const NodeState& node, ChipIndex chip) {
  return std::ranges::any_of(node.ledger().entries(), [&](const control::Ledger::Entry& entry) {
    return entry.counts_against_quota && control::Overlap(entry.chips, {&chip, 1});
  });
}

std::string Summary(const Diagnosis& diagnosis) {
  return absl::StrCat("a diagnosis found a fault in ", diagnosis.failing_part, ": ",
                      diagnosis.cause.message());
}

}  // namespace

class ChipTests::Session {
 public:
  Session(ChipTests& tests, ChipIndex chip, const Wait& wait)
      : controller_(tests.controller_),
        wait_(wait),
        chips_{chip},
        bench_{.chip = controller_.fleet().chip(chip),
               .abandoned = &controller_.abandoned_jobs(),
               .watchdog = controller_.options().watchdog,
               .should_stop = [&tests, &wait] {
                 return tests.is_closed_ || wait.cancellation.stop_requested() ||
                        std::chrono::steady_clock::now() >= wait.deadline;
               }} {}
  Session(const Session&) = delete;
  ~Session() {
    if (!has_begun_) return;
    controller_.Change([&](NodeState& node, Servables&, Instant) { node.EndTest(chips_[0]); });
  }

  const Bench& bench() const { return bench_; }
  const std::vector<std::shared_ptr<Servable>>& servables() const { return servables_; }

  // Waits for the chip's turn, and takes up to `most_bytes` of its free memory.
  absl::Status Begin(DiagnosisLevel level, uint64_t most_bytes) {
    bench_.level = level;
    absl::Status status;
    while (status.ok() && !has_begun_) {
      BERTH_RETURN_IF_ERROR(controller_.Await(
          wait_, "the chip had recovered, and had no other test",
          [&](const NodeState& node) { return IsReadyForTest(node, chips_[0]); }));
      controller_.Change([&](NodeState& node, Servables& servables, Instant) {
        if (IsReadyForTest(node, chips_[0])) status = Reserve(node, servables, most_bytes);
      });
    }
    if (status.ok()) bench_.abandoned->Sweep();
    return status;
  }

  // Whether a reset has reached the chip since Begin(), or a peer's reset or fault could explain a
  // failed test of a link.
  bool WasDisturbed(bool counts_peers) const {
    bool was = false;
    controller_.Read([&](const NodeState& node, const Servables&) {
      for (size_t i = 0; i < (counts_peers ? chips_.size() : 1); ++i)
        was |= node.chips()[chips_[i]].epoch != epochs_[i];
    });
    return was;
  }

  // Starts the recovery that a failed job calls for, as it would have for a model's job.
  void Recover(const absl::Status& cause, bool counts_peers) const {
    for (size_t i = 0; i < (counts_peers ? chips_.size() : 1); ++i) {
      controller_.monitors().Poke(chips_[i]);
      if (!absl::IsDeadlineExceeded(cause)) continue;
      controller_.Change([&](NodeState& node, Servables&, Instant now) {
        node.ObserveHealth({.chip = chips_[i],
                            .is_well = false,
                            .reset_level = BERTH_RESET_DOMAIN,
                            .reason = std::string(cause.message()),
                            .epoch = epochs_[i]},
                           now);
      });
    }
  }

 private:
  absl::Status Reserve(NodeState& node, const Servables& servables, uint64_t most_bytes) {
    const ChipIndex chip = chips_[0];
    if (bench_.is_long() && HasModels(node, chip)) {
      return Error(absl::StatusCode::kFailedPrecondition, "the long level needs all of ",
                   bench_.chip.id, ", which has models. Run `berth drain ", bench_.chip.id,
                   "` first, or use the quick level.");
    }
    bench_.room = std::min(node.ledger().FreeBytes(chip), most_bytes);
    std::vector bytes = {bench_.room};
    for (ChipIndex other = 0; other < node.chips().size(); ++other) {
      if (other == chip || !node.topology().AreLinked(chip, other) ||
          node.chips()[other].condition != Condition::kHealthy ||
          node.ledger().FreeBytes(other) < Bench::kPeerRoom)
        continue;
      chips_.push_back(other);
      bytes.push_back(Bench::kPeerRoom);
      bench_.peers.push_back(controller_.fleet().chip(other));
    }
    for (const ChipIndex one : chips_) epochs_.push_back(node.chips()[one].epoch);
    for (const auto& [id, servable] : servables) {
      const control::Replica* replica = node.versions().at(id).Attached(/*is_helper=*/false);
      if (replica != nullptr && control::Overlap(replica->chips(), {&chip, 1}))
        servables_.push_back(servable);
    }
    node.BeginTest(chips_, std::move(bytes));
    has_begun_ = true;
    return absl::OkStatus();
  }

  Controller& controller_;
  const Wait& wait_;
  Chips chips_;                   // The chip, and then its peers.
  std::vector<uint64_t> epochs_;  // Likewise.
  Bench bench_;
  std::vector<std::shared_ptr<Servable>> servables_;
  bool has_begun_ = false;
};

absl::StatusOr<Diagnosis> ChipTests::Diagnose(const std::string& chip, DiagnosisLevel level,
                                              const Wait& wait) {
  const control::Topology& topology = controller_.fleet().topology();
  BERTH_ASSIGN_OR_RETURN(const Chips found, topology.Find({&chip, 1}));
  if (topology[found[0]].is_absent) return absl::FailedPreconditionError(chip + " is absent");
  return Diagnose(found[0], level, wait);
}

absl::StatusOr<Diagnosis> ChipTests::Diagnose(ChipIndex chip, DiagnosisLevel level,
                                              const Wait& wait) {
  Session session(*this, chip, wait);
  BERTH_RETURN_IF_ERROR(
      session.Begin(level, level == DiagnosisLevel::kLong ? UINT64_MAX : kQuickDiagnosisBytes));
  DiagnosisInputs inputs = {.witness = controller_.witness(),
                            .usual_rates = histories_.Usual(chip)};
  for (const std::shared_ptr<Servable>& servable : session.servables()) {
    inputs.models.push_back({servable->spec().name, [&]() -> absl::Status {
                               const auto passed = servable->executor().Probe(wait.cancellation);
                               if (!passed) return Unimplemented("it has left the chip");
                               return *passed ? absl::OkStatus()
                                              : absl::DataLossError("see `berth events`");
                             }});
  }
  absl::StatusOr<Diagnosis> diagnosis = berth::Diagnose(session.bench(), inputs);
  const bool is_about_link = diagnosis.ok() && diagnosis->blames_link;
  // A reset clears memory under a test. One that follows a model's failed probe is no disturbance.
  const bool is_in_doubt = diagnosis.ok() && absl::IsDataLoss(diagnosis->cause) &&
                           diagnosis->checks.back().name != "models" &&
                           session.WasDisturbed(is_about_link);
  if (is_in_doubt || absl::IsAborted(diagnosis.status())) {
    return Error(absl::StatusCode::kAborted, "a reset ended the diagnosis of ",
                 session.bench().chip.id, ". See `berth events` for its cause, and try again.");
  }
  BERTH_RETURN_IF_ERROR(diagnosis.status());
  Record(chip, *diagnosis);
  if (diagnosis->verdict != Verdict::kFailed) return diagnosis;
  session.Recover(diagnosis->cause, is_about_link);
  // If the fault touches a model there, its golden starts a recovery.
  for (const auto& servable : session.servables()) servable->executor().RequestProbe();
  return diagnosis;
}

void ChipTests::Record(ChipIndex chip, const Diagnosis& diagnosis) {
  const bool is_sound = diagnosis.cause.ok();
  controller_.events().Publish(
      {.kind = is_sound ? "chip_diagnosed" : "chip_diagnosis_failed",
       .subject = diagnosis.chip,
       .message = is_sound ? "a diagnosis found no fault" : Summary(diagnosis),
       .is_warning = !is_sound});
  // On a full disk, the history only lacks this entry after a restart.
  if (is_sound && !diagnosis.rates.empty())
    controller_.writer().Save(histories_.Add(chip, diagnosis.rates)).IgnoreError();
  const MutexLock lock(mutex_);
  latest_[chip] = diagnosis;
}

absl::Status ChipTests::CheckAfterReset(ChipIndex chip, const std::function<absl::Status()>& reset,
                                        const Wait& wait) {
  constexpr int kRounds = 4;
  absl::Status status;
  bool was_wrong = false;
  for (int round = 0; round < kRounds; ++round) {
    if (round > 0) BERTH_RETURN_IF_ERROR(reset());
    const absl::StatusOr<Diagnosis> diagnosis = Diagnose(chip, DiagnosisLevel::kQuick, wait);
    status = diagnosis.status();
    if (absl::IsAborted(status)) continue;
    BERTH_RETURN_IF_ERROR(status);
    if (diagnosis->verdict != Verdict::kFailed) return absl::OkStatus();
    status = Error(absl::StatusCode::kInternal, diagnosis->chip,
                   " failed its check after the reset: ", Summary(*diagnosis));
    const bool is_wrong = absl::IsDataLoss(diagnosis->cause);
    // Wrong numbers that come only once may be a glitch.
    if (!std::exchange(was_wrong, is_wrong) || !is_wrong) continue;
    if (diagnosis->blames_link || diagnosis->checks.back().name == "models") break;
    controller_.Change([&](NodeState& node, Servables&, Instant now) {
      node.FailTestedChip(chip, "a diagnosis found a fault in " + diagnosis->failing_part, now);
    });
    break;
  }
  return status;
}

absl::StatusOr<Profile> ChipTests::ProfileModel(const std::string& model,
                                                const ProfileRequest& request, const Scope& scope,
                                                const Wait& wait) {
  absl::Status status;
  std::shared_ptr<Servable> servable;
  ChipIndex chip = 0;
  controller_.Read([&](const NodeState& node, const Servables& servables) {
    const auto version = control::FindModel(node, model, scope);
    const control::Replica* replica =
        version.ok() ? (*version)->Attached(/*is_helper=*/false) : nullptr;
    status = version.status();
    if (replica == nullptr) return;
    servable = servables.at((*version)->id);
    chip = replica->chips()[0];
  });
  BERTH_RETURN_IF_ERROR(status);
  const auto is_away = [] { return absl::UnavailableError("the model is not on its chips now"); };
  if (servable == nullptr) return is_away();
  BERTH_ASSIGN_OR_RETURN(const auto jobs, ChooseJobs(servable->interface().calbin()->manifest(),
                                                     request, kGoldenPages));
  Profile profile;
  const Executor::Task task = [&](ResidentModel& residence) -> std::optional<JobFailure> {
    auto failure = TimeJobs(residence, jobs, controller_.options().watchdog, profile);
    if (failure) status = failure->cause;
    return failure && failure->kind != JobFailure::Kind::kRefused ? failure : std::nullopt;
  };
  if (!servable->executor().RunBetweenJobs(task, wait.cancellation)) return is_away();
  if (absl::IsUnimplemented(status)) {
    return Unimplemented(status.message(),
                         ". `berth profile FILE` times them as jobs of their own, ",
                         "on a chip that no server has.");
  }
  if (!status.ok())
    return Error(absl::StatusCode::kAborted, "a job of the profile failed: ", status.message());

  Session session(*this, chip, wait);
  BERTH_RETURN_IF_ERROR(session.Begin(DiagnosisLevel::kQuick, kPeakBytes));
  status = MeasurePeaks(session.bench(), profile);
  if (status.ok()) return profile;
  session.Recover(status, /*counts_peers=*/false);
  return Error(absl::StatusCode::kAborted, "a job of the profile failed: ", status.message());
}

std::vector<Diagnosis> ChipTests::Diagnoses() const {
  const MutexLock lock(mutex_);
  std::vector<Diagnosis> diagnoses;
  for (const auto& [chip, diagnosis] : latest_) diagnoses.push_back(diagnosis);
  return diagnoses;
}

}  // namespace berth
