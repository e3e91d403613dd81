#include <atomic>
#include <csignal>

#include "base/status.h"
#include "driver_shim/gpu/chip.h"

namespace berth::gpu {
namespace {

constexpr auto kAwaitInterval = std::chrono::milliseconds(100);
// No API can stop a running kernel, so a reset has to wait for it. After this, it takes a new
// process.
constexpr auto kDrainPatience = std::chrono::seconds(30);

}  // namespace

Chip::Chip(uint32_t index, std::unique_ptr<Adapter> adapter, Report report)
    : index_(index),
      adapter_(std::move(adapter)),
      report_(std::move(report)),
      thread_(&Chip::AwaitJobs, this) {}

Chip::~Chip() {
  std::unique_lock lock(mutex_);
  while (!EndJobs(lock, "the driver was closed")) {
  }
  is_stopping_ = true;
  Close();
  lock.unlock();
  changed_.notify_all();
  thread_.join();
}

uint32_t Chip::ReadCounter() {
  // What a lost device leaves in memory is undefined.
  if (counter_ == nullptr || ToAbi(fault_) == BERTH_DEVICE_LOST) return last_count_;
  const uint32_t count = std::atomic_ref(*reinterpret_cast<uint32_t*>(counter_->mapped)).load();
  counters_.kernels_run += count - std::exchange(last_count_, count);
  return count;
}

// Has a kernel read where there is no memory, so that the API's own fault follows.
absl::Status Chip::StrayOnDevice() {
  const auto* gather = std::ranges::find(kEntries, "Gather", &Entry::kernel);
  Dispatch dispatch = {static_cast<size_t>(gather - kEntries.begin())};
  dispatch.arguments.addresses[BERTH_GATHER_IDS] = 256;
  dispatch.arguments.addresses[BERTH_GATHER_OUT] = 512;
  for (const uint32_t number : {kGroups, kRows, kWidth, kDepth})
    dispatch.arguments.numbers[number] = 1;
  if (stray_ != nullptr) return absl::OkStatus();
  const Work work = {.dispatches = {dispatch}};
  BERTH_RETURN_IF_ERROR(device_->Compile(work));
  BERTH_ASSIGN_OR_RETURN(stray_, device_->Record(work));
  return stray_->Submit();
}

absl::Status Chip::Submit(uint64_t id, berth_plan& plan) {
  using enum Fault;
  const std::lock_guard lock(mutex_);
  BERTH_RETURN_IF_ERROR(fault_);
  if (plan.is_stale || resets_waiting_ > 0)
    return absl::AbortedError("the plan is from before a reset");
  if (faults_.Take({kSubmitError}))
    return absl::UnavailableError("the queue refused the job (injected)");
  if (std::ranges::count(jobs_, &plan, &Job::plan) > 0)
    return Invalid("the plan has a job in flight already");

  const std::optional<Fault> fault = faults_.Take(
      {kCcuException, kHang, kCorruptOutput, kDeviceLost, kDriverCrash, kIllegalAddress});
  faults_.CountJob();
  if (affliction_ != kHang && (fault == kHang || fault == kCorruptOutput)) affliction_ = fault;
  if (fault == kIllegalAddress) BERTH_RETURN_IF_ERROR(Noted(StrayOnDevice()));
  const bool goes = affliction_ != kHang;
  if (goes) {
    for (const HostCopy& copy : plan.uploads) std::ranges::copy(copy.from, copy.to);
    BERTH_RETURN_IF_ERROR(Noted(plan.recording->Submit()));
    ++counters_.submissions;
    dispatched_ += plan.dispatch_count;
  }
  jobs_.push_back({id, &plan, fault, goes, dispatched_, Clock::now()});
  changed_.notify_all();
  return absl::OkStatus();
}

void Chip::AwaitJobs() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock,
                  [&] { return is_stopping_ || (!jobs_.empty() && jobs_.front().is_on_device); });
    if (is_stopping_) return;
    // Nothing else ends a job that is on the device.
    const Job job = jobs_.front();
    lock.unlock();
    absl::StatusOr<bool> ended = job.plan->recording->Await(kAwaitInterval);
    if (ended.value_or(false) && job.fault == Fault::kIllegalAddress)
      ended = stray_->Await(kAwaitInterval);
    lock.lock();
    if (ended.ok() && !*ended) continue;
    if (!ended.ok()) Noted(Lost(ended.status().message())).IgnoreError();
    // A wait may also end well because the device is lost.
    if (static_cast<int32_t>(ReadCounter() - job.counted) < 0)
      Noted(Lost("a job ended before the device had run its kernels")).IgnoreError();
    if (job.fault == Fault::kDriverCrash) (void)std::raise(SIGKILL);
    if (job.fault == Fault::kDeviceLost)
      Noted(Lost("the device was lost (injected)")).IgnoreError();
    if (job.fault == Fault::kCcuException)
      fault_.Update(FromAbi(BERTH_COMPUTE_FAULT, "a kernel faulted (injected)"));
    for (const HostCopy& copy :
         fault_.ok() ? std::span(job.plan->downloads) : std::span<HostCopy>()) {
      affliction_ == Fault::kCorruptOutput ? std::fill_n(copy.to, copy.from.size(), std::byte{0xFF})
                                           : std::copy(copy.from.begin(), copy.from.end(), copy.to);
    }
    Finish(fault_);
    if (!fault_.ok()) FinishHeldJobs(fault_);
  }
}

void Chip::Finish(const absl::Status& status) {
  const Job job = jobs_.front();
  jobs_.pop_front();
  ++(status.ok() ? counters_.jobs_completed : counters_.jobs_failed);
  const Clock::time_point start = std::max(job.submitted, std::exchange(last_end_, Clock::now()));
  const std::string message(status.message());
  report_(Sized<berth_completion>(
      {.job_id = job.id,
       .status = ToAbi(status),
       .chip = index_,
       .message = status.ok() ? nullptr : message.c_str(),
       .compute_ns = static_cast<uint64_t>(std::chrono::nanoseconds(last_end_ - start).count())}));
  changed_.notify_all();
}

void Chip::FinishHeldJobs(const absl::Status& status) {
  while (!jobs_.empty() && !jobs_.front().is_on_device) Finish(status);
}

bool Chip::EndJobs(std::unique_lock<std::mutex>& lock, const char* why) {
  ++resets_waiting_;
  changed_.wait_for(lock, kDrainPatience, [&] {
    return compiles_ == 0 && (jobs_.empty() || !jobs_.front().is_on_device);
  });
  --resets_waiting_;
  changed_.notify_all();
  FinishHeldJobs(absl::AbortedError(why));
  return jobs_.empty() && compiles_ == 0;
}

berth_chip_health Chip::Health() {
  const std::lock_guard lock(mutex_);
  Noted(adapter_->Examine(counters_)).IgnoreError();
  ReadCounter();
  berth_chip_health health = counters_;
  health.jobs_in_flight = jobs_.size();
  health.progress = health.kernels_run + health.jobs_completed;
  health.status = ToAbi(fault_);
  if (health.status == BERTH_DEVICE_LOST)
    health.reset_level = adapter_->needs_new_process() ? BERTH_RESET_WORKER : BERTH_RESET_DOMAIN;
  SetText(health.reason, fault_.message());
  return health;
}

absl::Status Chip::Reset(uint32_t level) {
  if (level != BERTH_RESET_COMPUTE_UNIT && level != BERTH_RESET_DOMAIN)
    return Unimplemented("a GPU has no reset of level ", level);
  std::unique_lock lock(mutex_);
  if (level < BERTH_RESET_DOMAIN && ToAbi(fault_) == BERTH_DEVICE_LOST) return fault_;
  if (!EndJobs(lock, "the chip was reset"))
    return absl::InternalError(compiles_ > 0 ? "a compile does not end" : "a kernel does not end");
  if (level == BERTH_RESET_DOMAIN) Close();
  if (level == BERTH_RESET_DOMAIN || ToAbi(fault_) != BERTH_DEVICE_LOST) fault_ = absl::OkStatus();
  affliction_.reset();
  BERTH_RETURN_IF_ERROR(Usable());
  ++counters_.resets;
  return absl::OkStatus();
}

absl::Status Chip::Inject(Fault fault, uint32_t after_jobs) {
  const std::lock_guard lock(mutex_);
  // These two need no job to strike.
  if (after_jobs == 0 && fault == Fault::kDriverCrash) (void)std::raise(SIGKILL);
  if (after_jobs > 0 || fault != Fault::kDeviceLost) return faults_.Arm(fault, after_jobs);
  FinishHeldJobs(Noted(Lost("the device was lost (injected)")));
  return absl::OkStatus();
}

}  // namespace berth::gpu
