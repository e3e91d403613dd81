#include "executor/pipeline.h"

#include <algorithm>
#include <utility>

namespace berth {
namespace {

using enum JobFailure::Kind;
using Clock = std::chrono::steady_clock;

constexpr int kMaxRefusalsInARow = 4;
// How soon a model that waits for its turn looks up.
constexpr auto kTurnPatience = std::chrono::milliseconds(20);

// A job is not to blame for a chip that is lost, or is reset for another's sake.
bool IsInnocent(const JobFailure& failure) {
  const berth_status status = ToAbi(failure.cause);
  return status == BERTH_ABORTED || status == BERTH_DEVICE_LOST;
}

bool MayStillRun(const JobFailure& failure) {
  return failure.kind == kTimedOut || failure.kind == kInterrupted;
}

}  // namespace

std::optional<JobFailure> Pipeline::Advance(ResidentModel& model, ChipTurns::Client& turn_client,
                                            bool may_start) {
  golden_time_ = model.golden_time();
  if (count_ == 0) has_disowned_ = false;
  may_start = may_start && !has_disowned_;
  for (Time now = Clock::now(); may_start && HasRoom(model, turn_client, now); now = Clock::now()) {
    const size_t slot = count_ == 0 ? 0 : 1 - jobs_[0].slot;
    const std::optional<Scheduler::Job> job = scheduler_.Plan(slot, now);
    if (!job) break;
    if (auto fault = Start(model, {.job = *job, .generation = model.generation(), .slot = slot})) {
      return fault;
    }
  }
  if (count_ > 1) model.slot(jobs_[1].slot).Poll();
  if (count_ == 0 || !model.slot(jobs_[0].slot).Await(options_.watchdog)) return std::nullopt;
  return FinishOldest(model, turn_client);
}

bool Pipeline::IsLate(Time now) const {
  return count_ > 0 && now - std::max(jobs_[0].submitted, last_completed_) >
                           history_.PatienceFor(jobs_[0].job, golden_time_);
}

void Pipeline::Disown() {
  for (size_t i = 0; i < count_; ++i) scheduler_.RollBack(jobs_[i].slot, absl::OkStatus());
  has_disowned_ = true;
}

bool Pipeline::HasRoom(const ResidentModel& model, ChipTurns::Client& turn_client, Time now) {
  if (cautious_until_ && now >= *cautious_until_) {
    cautious_until_.reset();
    options_.on_overlap({});
  }
  if (count_ == 0) return turn_client.AwaitTurn(now, kTurnPatience);
  // A neighbour's jobs overlap with its own just as well, and must not wait for two.
  return count_ < model.slot_count() && !cautious_until_ && !slot_is_barred_ &&
         !turn_client.HasBusyNeighbour();
}

std::optional<JobFailure> Pipeline::Start(ResidentModel& model, JobRecord record) {
  JobSlot& slot = model.slot(record.slot);
  scheduler_.WriteInput(record.slot, slot.Prepare(record.job.program));
  record.submitted = Clock::now();
  slot.Submit();
  if (!slot.failure()) {
    jobs_[count_++] = std::move(record);
    return std::nullopt;
  }
  // A reset is never the first answer to an ordinary error.
  const JobFailure& refusal = *slot.failure();
  GiveUp(record, refusal.cause, absl::OkStatus());
  if (count_ > 0) {
    if (!IsInnocent(refusal)) NoteAnomaly("the driver refused a second job");
    slot_is_barred_ = true;
    return std::nullopt;
  }
  if (++refusals_in_a_row_ < kMaxRefusalsInARow) return std::nullopt;
  refusals_in_a_row_ = 0;
  last_job_began_ = record.submitted;
  return refusal;
}

std::optional<JobFailure> Pipeline::FinishOldest(ResidentModel& model,
                                                 ChipTurns::Client& turn_client) {
  JobRecord record = std::exchange(jobs_[0], std::move(jobs_[1]));
  --count_;
  slot_is_barred_ = false;
  JobSlot& slot = model.slot(record.slot);
  record.completed = slot.ended();
  turn_client.Charge(record.completed);
  last_job_began_ = std::max(record.submitted, std::exchange(last_completed_, record.completed));
  work_ += std::max(record.completed - last_job_began_, Duration());
  if (count_ > 0) jobs_[0].overlap = std::max(record.completed - jobs_[0].submitted, Duration());
  if (model.TakeRepeatedCompletion() && model.slot_count() > 1) {
    NoteAnomaly("the driver reported a job twice");
  }

  std::optional<JobFailure> failure = slot.failure();
  if (!failure && !scheduler_.IsFinite(record.slot, slot.output())) {
    failure = {kNotFinite, absl::InternalError("the model's output is not finite")};
  }
  if (failure) {
    if (failure->kind == kNotFinite) {
      scheduler_.RollBackNonFinite(record.slot, slot.output(), failure->cause);
      RecordFailure(record, failure->cause);
    } else {
      GiveUp(record, failure->cause, IsInnocent(*failure) ? absl::OkStatus() : failure->cause);
    }
    const bool overlapped = count_ > 0 || record.overlap > Duration();
    if (overlapped && !IsInnocent(*failure)) NoteAnomaly(failure->cause.message());
    return Absorb(*failure, model);
  }
  refusals_in_a_row_ = 0;
  history_.Add(record.job, record.completed - last_job_began_);
  record.times = slot.times();
  record.segments = slot.spans();
  scheduler_.Commit(record.slot, slot.output(), record.completed);
  record.delivered = Clock::now();
  options_.on_job(record);
  return std::nullopt;
}

std::optional<JobFailure> Pipeline::Absorb(const JobFailure& failure, ResidentModel& model) {
  // The other job ran on a chip that is in doubt, so its output is not used.
  if (count_ > 0) {
    count_ = 0;
    JobSlot& other = model.slot(jobs_[0].slot);
    if (MayStillRun(failure)) other.Interrupt();
    while (!other.Await(options_.watchdog)) {
    }
    GiveUp(jobs_[0], absl::AbortedError("the job before it failed"), absl::OkStatus());
    if (!MayStillRun(failure) && other.failure() && MayStillRun(*other.failure()))
      return other.failure();
  }
  if (failure.kind != kNotFinite) return failure;
  // The golden tells a bad chip from a glitch, or from a request that overflows. Only a bad
  // chip costs the other requests their KV.
  return model.RunGolden(options_.watchdog);
}

void Pipeline::GiveUp(JobRecord& record, const absl::Status& cause, const absl::Status& blame) {
  scheduler_.RollBack(record.slot, blame);
  RecordFailure(record, cause);
}

void Pipeline::RecordFailure(JobRecord& record, const absl::Status& cause) {
  record.times.status = cause;
  record.completed = record.delivered = Clock::now();
  options_.on_job(record);
}

void Pipeline::NoteAnomaly(std::string_view what) {
  if (!std::exchange(cautious_until_, Clock::now() + options_.calm_period))
    options_.on_overlap(what);
}

}  // namespace berth
