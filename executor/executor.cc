#include "executor/executor.h"

#include <utility>

#include "base/status.h"

namespace berth {
namespace {

constexpr int kMaxRefusalsInARow = 4;
// How soon a request that cannot run notices that it was cancelled.
constexpr auto kCancelCheckInterval = std::chrono::milliseconds(100);

}  // namespace

Executor::Executor(std::unique_ptr<Scheduler> scheduler, Options options)
    : options_(std::move(options)),
      scheduler_(std::move(scheduler)),
      thread_(&Executor::Run, this) {}

Executor::~Executor() {
  FailRequests(absl::UnavailableError("the model was unloaded"));
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  work_.notify_one();
  thread_.join();
}

absl::Status Executor::Submit(Request request) {
  {
    const std::lock_guard lock(mutex_);
    BERTH_RETURN_IF_ERROR(refusal_);
    if (inbox_.size() + load_.waiting + load_.running >= kMaxRequests) {
      return Error(absl::StatusCode::kResourceExhausted, "the model has ", kMaxRequests,
                   " unfinished requests, which is the limit. Try again later.");
    }
    inbox_.push_back(std::move(request));
  }
  work_.notify_one();
  return absl::OkStatus();
}

void Executor::Attach(std::unique_ptr<ResidentModel> residence) {
  {
    const std::lock_guard lock(mutex_);
    residence_ = std::move(residence);
    refusal_ = absl::OkStatus();
  }
  work_.notify_one();
}

Executor::Detached Executor::Detach(Job in_flight) {
  std::unique_lock lock(mutex_);
  detaching_ = true;
  if (running_ && in_flight == Job::kAbandon) residence_->slot().Interrupt();
  progress_.wait(lock, [&] { return !running_; });
  detaching_ = false;
  kv_is_lost_ = true;
  probe_requested_ = false;
  return {std::move(residence_), std::exchange(fault_, std::nullopt)};
}

void Executor::FailRequests(const absl::Status& status) {
  {
    const std::lock_guard lock(mutex_);
    refusal_ = status;
    pending_failure_.Update(status);
    for (const Request& request : std::exchange(inbox_, {})) request.answer->Fail(status);
  }
  work_.notify_one();
}

bool Executor::AwaitIdle(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  return progress_.wait_until(lock, deadline,
                              [&] { return inbox_.size() + load_.waiting + load_.running == 0; });
}

void Executor::RequestProbe() {
  {
    const std::lock_guard lock(mutex_);
    probe_requested_ = true;
  }
  work_.notify_one();
}

bool Executor::has_fault() const {
  const std::lock_guard lock(mutex_);
  return fault_.has_value();
}

Scheduler::Load Executor::load() const {
  const std::lock_guard lock(mutex_);
  Scheduler::Load load = load_;
  load.waiting += inbox_.size();
  return load;
}

void Executor::TakeRequests() {
  if (std::exchange(kv_is_lost_, false)) scheduler_->ForgetKv();
  if (!pending_failure_.ok()) scheduler_->FailAll(std::exchange(pending_failure_, {}));
  for (Request& request : inbox_) scheduler_->Add(std::move(request));
  inbox_.clear();
  scheduler_->DropCancelled();
}

void Executor::Run() {
  std::unique_lock lock(mutex_);
  while (true) {
    TakeRequests();
    const bool probe = CanRun() && std::exchange(probe_requested_, false);
    const std::optional<Scheduler::Job> job =
        CanRun() && !probe ? scheduler_->Plan() : std::nullopt;
    load_ = scheduler_->load();
    if (!probe && !job) {
      progress_.notify_all();
      if (stopping_) return;
      if (load_.waiting + load_.running > 0) {
        work_.wait_for(lock, kCancelCheckInterval);
      } else {
        work_.wait(lock);
      }
      continue;
    }
    ResidentModel& residence = *residence_;
    running_ = true;
    lock.unlock();
    std::optional<JobFailure> fault =
        job ? RunJob(*job, residence) : residence.RunGolden(options_.watchdog);
    lock.lock();
    fault_ = fault;
    if (fault && fault->kind != JobFailure::Kind::kInterrupted) {
      lock.unlock();
      options_.on_fault();
      lock.lock();
    }
    running_ = false;
  }
}

std::optional<JobFailure> Executor::RunJob(const Scheduler::Job& job, ResidentModel& residence) {
  JobSlot& slot = residence.slot();
  scheduler_->WriteInput(slot.Prepare(job.program));
  JobRecord record = {
      .job = job, .generation = residence.generation(), .submitted = JobRecord::Clock::now()};
  std::optional<JobFailure> failure = slot.Run(options_.watchdog);
  record.completed = JobRecord::Clock::now();
  if (!failure && !scheduler_->IsFinite(slot.output())) {
    failure = {JobFailure::Kind::kNotFinite,
               absl::InternalError("the model's output is not finite")};
  }
  if (failure) {
    record.times.status = failure->cause;
  } else {
    record.times = slot.times();
    refusals_in_a_row_ = 0;
    scheduler_->Commit(slot.output());
  }
  record.delivered = JobRecord::Clock::now();
  options_.on_job(record);
  return failure ? Absorb(*failure, residence) : std::nullopt;
}

// A reset is never the first answer to an ordinary error.
std::optional<JobFailure> Executor::Absorb(const JobFailure& failure, ResidentModel& residence) {
  using enum JobFailure::Kind;
  if (failure.kind == kRefused) {
    scheduler_->RollBack(absl::OkStatus());
    if (++refusals_in_a_row_ < kMaxRefusalsInARow) return std::nullopt;
    refusals_in_a_row_ = 0;
    return failure;
  }
  // A request is not to blame for a chip that is lost, or is reset for another's sake.
  const berth_status status = ToAbi(failure.cause);
  const bool innocent = status == BERTH_ABORTED || status == BERTH_DEVICE_LOST;
  scheduler_->RollBack(innocent ? absl::OkStatus() : failure.cause);
  if (failure.kind != kNotFinite) return failure;
  // The golden tells a bad chip from a glitch, or from a request that overflows.
  scheduler_->ForgetKv();
  return residence.RunGolden(options_.watchdog);
}

}  // namespace berth
