#include "executor/executor.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;

// How soon a request that is not about to run is found to be cancelled or overdue.
constexpr auto kSweepInterval = std::chrono::milliseconds(50);
// How long a replica is suspect after a late job.
constexpr auto kSuspicion = std::chrono::seconds(2);

}  // namespace

Executor::Executor(std::unique_ptr<Scheduler> scheduler, ChipTurns& turns, Options options)
    : options_(std::move(options)),
      turns_(turns),
      scheduler_(std::move(scheduler)),
      pipeline_(*scheduler_, options_.pipeline),
      pacer_(options_.probe_share, options_.holds_answers),
      thread_(&Executor::Run, this) {
  downtime_->Begin(Clock::now());
}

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
  request.ticket.ready = Clock::now();
  request.ticket.start_by = request.ticket.ready + options_.queue_timeout;
  const std::lock_guard lock(mutex_);
  BERTH_RETURN_IF_ERROR(refusal_);
  if (inbox_.size() + load_.requests() >= options_.max_requests) {
    return Error(absl::StatusCode::kResourceExhausted, "the model has ", options_.max_requests,
                 " unfinished requests, which is the limit. Try again later.");
  }
  request.ticket.answer->trace().Watch(downtime_, options_.holds_answers);
  if (options_.holds_answers) request.ticket.answer->Withhold();
  inbox_.push_back(std::move(request));
  Wake();
  return absl::OkStatus();
}

void Executor::Adopt(Request request) {
  const std::lock_guard lock(mutex_);
  request.ticket.answer->trace().Watch(downtime_, options_.holds_answers);
  inbox_.push_back(std::move(request));
  Wake();
}

void Executor::SetLeaving(bool is_leaving) {
  {
    const std::lock_guard lock(mutex_);
    is_leaving_ = is_leaving;
  }
  work_.notify_one();
}

void Executor::Wake() {
  if (!running_) {
    work_.notify_one();
  } else if (inbox_.size() == 1) {
    residence_->Wake();  // The new request may be work for a free slot.
  }
}

void Executor::Attach(std::unique_ptr<ResidentModel> residence) {
  std::vector<std::string> chips;
  for (const ChipImage& image : residence->chips()) chips.push_back(image.chip.id);
  const std::lock_guard lock(mutex_);
  residence_ = std::move(residence);
  turn_client_.emplace(turns_, std::move(chips), options_.turn_group);
  suspect_until_ = {};
  refusal_ = absl::OkStatus();
  last_passed_ = Clock::now();
  downtime_->End(last_passed_);
  Wake();
}

Executor::Detached Executor::Detach(const std::stop_token& give_up) {
  {
    const std::lock_guard lock(mutex_);
    detaching_ = true;
  }
  const std::stop_callback interrupt(give_up, [this] {
    const std::lock_guard lock(mutex_);
    if (running_) residence_->Interrupt();
  });
  std::unique_lock lock(mutex_);
  progress_.wait(lock, [&] { return !running_; });
  detaching_ = false;
  kv_is_lost_ = true;
  downtime_->Begin(Clock::now());
  probe_requested_ = false;
  turn_client_.reset();
  progress_.notify_all();
  return {std::move(residence_), std::exchange(fault_, std::nullopt)};
}

void Executor::FailRequests(const absl::Status& status) {
  {
    const std::lock_guard lock(mutex_);
    refusal_ = status;
    pending_failure_.Update(status);
    for (const Request& request : std::exchange(inbox_, {})) request.ticket.answer->Fail(status);
  }
  work_.notify_one();
}

bool Executor::AwaitIdle(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  return progress_.wait_until(lock, deadline,
                              [&] { return inbox_.size() + load_.requests() == 0; });
}

void Executor::RequestProbe() {
  {
    const std::lock_guard lock(mutex_);
    probe_requested_ = true;
  }
  work_.notify_one();
}

std::optional<bool> Executor::Probe(const std::stop_token& give_up) {
  const std::stop_callback wake(give_up, [this] {
    const std::lock_guard lock(mutex_);
    progress_.notify_all();
  });
  std::unique_lock lock(mutex_);
  const uint64_t before = probes_begun_;
  probe_requested_ = true;
  work_.notify_one();
  progress_.wait(
      lock, [&] { return last_passed_probe_ > before || !CanRun() || give_up.stop_requested(); });
  if (last_passed_probe_ > before) return true;
  return fault_ && fault_->kind != JobFailure::Kind::kInterrupted ? std::optional(false)
                                                                  : std::nullopt;
}

bool Executor::RunBetweenJobs(const Task& task, const std::stop_token& give_up) {
  const std::stop_callback wake(give_up, [this] {
    const std::lock_guard lock(mutex_);
    progress_.notify_all();
  });
  std::unique_lock lock(mutex_);
  tasks_.push_back(&task);
  work_.notify_one();
  progress_.wait(lock, [&] {
    return running_task_ != &task &&
           (std::ranges::count(tasks_, &task) == 0 || !CanRun() || give_up.stop_requested());
  });
  return std::erase(tasks_, &task) == 0;
}

void Executor::NotifyWhenIdle() {
  {
    const std::lock_guard lock(mutex_);
    notifies_idle_ = true;
  }
  work_.notify_one();
}

Executor::Load Executor::load() const {
  const std::lock_guard lock(mutex_);
  Load load = load_;
  load.waiting += inbox_.size();
  if (residence_ == nullptr) load.job_slots = 0;
  load.is_suspect = IsSuspect(Clock::now());
  return load;
}

void Executor::TakeRequests() {
  if (pipeline_.jobs_in_flight() == 0) {
    if (std::exchange(kv_is_lost_, false)) scheduler_->ForgetKv();
    if (!pending_failure_.ok()) scheduler_->FailAll(std::exchange(pending_failure_, {}));
  }
  if (pending_failure_.ok()) {
    for (Request& request : inbox_) scheduler_->Add(std::move(request));
    inbox_.clear();
  }
  if (const Time now = Clock::now(); now >= next_sweep_) {
    scheduler_->DropStale(now);
    next_sweep_ = now + kSweepInterval;
  }
  const size_t slots = residence_ != nullptr ? residence_->slot_count() : 0;
  load_ = {scheduler_->load(), pipeline_.jobs_in_flight(), pipeline_.is_cautious() ? 1 : slots,
           load_.probes, load_.probe_time};
  pacer_.NoteWork(pipeline_.TakeWork(), load_.waiting > 0 ? 0 : load_.held, load_.requests());
  if (CanRun() && load_.requests() > 0 && (pacer_.is_due() || load_.held == load_.requests()))
    probe_requested_ = true;
}

bool Executor::HandOver(std::unique_lock<std::mutex>& lock) {
  const Time now = Clock::now();
  if (pipeline_.IsLate(now)) suspect_until_ = now + kSuspicion;
  if (!(IsSuspect(now) || is_leaving_) || load_.requests() == 0 || !pending_failure_.ok())
    return false;
  lock.unlock();
  if (options_.has_standby()) {
    pipeline_.Disown();
    std::vector<Request> requests = scheduler_->Surrender();
    options_.hand_over(requests);
    for (Request& request : requests) scheduler_->Add(std::move(request));
  }
  lock.lock();
  return true;
}

void Executor::Trust(Time start) {
  last_passed_probe_ = probes_begun_;
  last_passed_ = start;
  pacer_.NoteProbe(residence_->golden_time());
  ++load_.probes;
  load_.probe_time += Clock::now() - start;
  if (options_.holds_answers) scheduler_->ReleaseAnswers();
}

void Executor::ReportFault(const JobFailure& fault, std::unique_lock<std::mutex>& lock) {
  const Time last_passed = last_passed_;
  lock.unlock();
  if (fault.golden_program && options_.on_failed_probe)
    options_.on_failed_probe(fault, last_passed);
  options_.on_fault();
  lock.lock();
}

void Executor::Idle(std::unique_lock<std::mutex>& lock) {
  if (turn_client_) turn_client_->Rest();
  progress_.notify_all();
  if (load_.requests() > 0) {
    work_.wait_until(lock, next_sweep_);
  } else {
    work_.wait(lock);
  }
}

void Executor::Run() {
  std::unique_lock lock(mutex_);
  while (true) {
    TakeRequests();
    if (options_.hand_over && HandOver(lock)) TakeRequests();
    if (stopping_) return;
    if (inbox_.size() + load_.requests() == 0 && std::exchange(notifies_idle_, false)) {
      lock.unlock();
      options_.on_idle();
      lock.lock();
      continue;
    }
    const bool has_work = probe_requested_ || !tasks_.empty() || load_.requests() > 0;
    pipeline_.jobs_in_flight() > 0 || (CanRun() && has_work) ? Work(lock) : Idle(lock);
  }
}

void Executor::Work(std::unique_lock<std::mutex>& lock) {
  const bool is_empty = pipeline_.jobs_in_flight() == 0;
  // All of these need the jobs in flight to end first.
  const bool may_start = CanRun() && !probe_requested_ && tasks_.empty() && pending_failure_.ok();
  const bool probe = is_empty && std::exchange(probe_requested_, false);
  const Task* task = is_empty && !probe && !tasks_.empty() ? tasks_.front() : nullptr;
  std::erase(tasks_, task);
  running_task_ = task;
  ResidentModel& residence = *residence_;
  ChipTurns::Client& turn_client = *turn_client_;
  running_ = true;
  if (probe) ++probes_begun_;
  lock.unlock();
  const Time start = Clock::now();
  const std::optional<JobFailure> fault =
      probe             ? residence.RunGolden(options_.pipeline.watchdog)
      : task != nullptr ? (*task)(residence)
                        : pipeline_.Advance(residence, turn_client, may_start);
  lock.lock();
  running_task_ = nullptr;
  fault_ = fault;
  const bool ran_alone = probe || task != nullptr;
  if (fault) downtime_->Begin(ran_alone ? start : pipeline_.last_job_began());
  if (probe && !fault) Trust(start);
  if (ran_alone || fault) progress_.notify_all();
  if (fault && fault->kind != JobFailure::Kind::kInterrupted) ReportFault(*fault, lock);
  running_ = pipeline_.jobs_in_flight() > 0;
}

}  // namespace berth
