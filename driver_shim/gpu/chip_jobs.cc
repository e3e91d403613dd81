#include <atomic>
#include <csignal>

#include "base/status.h"
#include "driver_shim/gpu/chip.h"

namespace berth::gpu {
namespace {

// Also how long a chip may take to notice that a peer has failed.
constexpr auto kAwaitInterval = std::chrono::milliseconds(20);
// No API can stop a running kernel, so a reset has to wait for it. After this, it takes a new
// process.
constexpr auto kDrainPatience = std::chrono::seconds(30);

// A word of the host's that the device uses too.
std::atomic_ref<uint32_t> WordOf(const Buffer& buffer, uint32_t index) {
  return std::atomic_ref(reinterpret_cast<uint32_t*>(buffer.mapped)[index]);
}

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
  const uint32_t count = WordOf(*counter_, 0);
  counters_.kernels_run += count - std::exchange(last_count_, count);
  return count;
}

// Has a kernel read where there is no memory, so that the API's own fault follows.
absl::Status Chip::StrayOnDevice() {
  Dispatch dispatch = {FindEntry("Gather", kF32)};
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
  // With all of the locks, every chip takes the job or none does, and all have their shared jobs in
  // one order. Else two could wait for each other.
  std::vector<berth_plan*> parts = plan.parts;
  std::ranges::sort(parts, {}, [](const berth_plan* part) { return part->chip->index_; });
  std::vector<std::unique_lock<std::mutex>> locks;
  for (const berth_plan* part : parts) locks.emplace_back(part->chip->mutex_);
  for (const berth_plan* part : parts) BERTH_RETURN_IF_ERROR(part->chip->Admit(*part));
  for (const berth_plan* part : parts) {
    if (part->host_words == nullptr) continue;
    WordOf(*part->host_words, kFirstMeeting) += part->meeting_count;
    WordOf(*part->host_words, kAbort) = 0;
    WordOf(*part->host_words, kGaveUp) = 0;
  }
  const auto end = std::make_shared<JobEnd>(id, parts.size(), plan.chip->report_);
  for (berth_plan* part : parts) {
    const absl::Status status = part->chip->Start(*part, end);
    if (status.ok()) continue;
    if (part == parts[0]) return status;
    end->Fail(status, part->chip->index_);
    end->EndPart({});
  }
  return absl::OkStatus();
}

absl::Status Chip::Admit(const berth_plan& plan) {
  BERTH_RETURN_IF_ERROR(fault_);
  if (plan.is_stale || resets_waiting_ > 0)
    return absl::AbortedError("the plan is from before a reset");
  if (faults_.Take({Fault::kSubmitError}))
    return absl::UnavailableError("the queue refused the job (injected)");
  if (std::ranges::count(jobs_, &plan, &Job::plan) > 0)
    return Invalid("the plan has a job in flight already");
  return absl::OkStatus();
}

absl::Status Chip::Start(berth_plan& plan, const std::shared_ptr<JobEnd>& end) {
  using enum Fault;
  const std::optional<Fault> fault = faults_.Take(
      {kCcuException, kHang, kCorruptOutput, kDeviceLost, kDriverCrash, kIllegalAddress});
  faults_.CountJob();
  if (affliction_ != kHang && (fault == kHang || fault == kCorruptOutput)) affliction_ = fault;
  if (fault == kIllegalAddress) BERTH_RETURN_IF_ERROR(Noted(StrayOnDevice()));
  const bool goes = affliction_ != kHang;
  if (goes) {
    for (const HostCopy& copy : plan.uploads) std::ranges::copy(copy.from, copy.to);
    BERTH_RETURN_IF_ERROR(Noted(plan.recording->Submit()));
    counters_.submissions += plan.submission_count;
    dispatched_ += plan.dispatch_count;
  }
  jobs_.push_back({end, &plan, fault, goes, dispatched_, Clock::now()});
  std::erase_if(shared_jobs_, [](const std::weak_ptr<JobEnd>& job) { return job.expired(); });
  if (end->is_shared()) shared_jobs_.push_back(end);
  changed_.notify_all();
  return absl::OkStatus();
}

void Chip::AwaitJobs() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return is_stopping_ || !jobs_.empty(); });
    if (is_stopping_) return;
    const Job job = jobs_.front();
    const absl::Status shared_status = job.end->status();
    if (!job.is_on_device) {
      // An injected hang holds it, until a reset here or a failure on a peer.
      shared_status.ok() ? (void)changed_.wait_for(lock, kAwaitInterval) : Finish(shared_status);
      continue;
    }
    if (!shared_status.ok() && job.plan->host_words != nullptr)
      WordOf(*job.plan->host_words, kAbort) = 1;
    // Nothing else ends a job that is on the device.
    lock.unlock();
    absl::StatusOr<bool> ended = job.plan->recording->Await(kAwaitInterval);
    if (ended.value_or(false) && job.fault == Fault::kIllegalAddress)
      ended = stray_->Await(kAwaitInterval);
    lock.lock();
    if (!ended.ok() || *ended) Conclude(job, ended.status());
  }
}

void Chip::Conclude(const Job& job, const absl::Status& status) {
  if (!status.ok()) Noted(Lost(status.message())).IgnoreError();
  // A wait may also end well because the device is lost.
  if (static_cast<int32_t>(ReadCounter() - job.counted) < 0)
    Noted(Lost("a job ended before the device had run its kernels")).IgnoreError();
  if (job.fault == Fault::kDriverCrash) (void)std::raise(SIGKILL);
  if (job.fault == Fault::kDeviceLost) Noted(Lost("the device was lost (injected)")).IgnoreError();
  if (job.fault == Fault::kCcuException)
    fault_.Update(FromAbi(BERTH_COMPUTE_FAULT, "a kernel faulted (injected)"));
  absl::Status result = fault_;
  if (result.ok() && job.plan->host_words != nullptr && WordOf(*job.plan->host_words, kGaveUp) != 0)
    result = absl::UnavailableError("a linked GPU did not reach a collective");
  result.Update(job.end->status());
  if (result.ok()) {
    counters_.link_bytes += job.plan->link_bytes;
    for (const HostCopy& copy : job.plan->downloads) {
      affliction_ == Fault::kCorruptOutput ? std::fill_n(copy.to, copy.from.size(), std::byte{0xFF})
                                           : std::copy(copy.from.begin(), copy.from.end(), copy.to);
    }
  }
  Finish(result);
  if (!fault_.ok()) FinishHeldJobs(fault_);
}

void Chip::Finish(const absl::Status& status) {
  const Job job = jobs_.front();
  jobs_.pop_front();
  ++(status.ok() ? counters_.jobs_completed : counters_.jobs_failed);
  const Clock::time_point start = std::max(job.submitted, std::exchange(last_end_, Clock::now()));
  if (!status.ok()) job.end->Fail(status, index_);
  job.end->EndPart(last_end_ - start);
  changed_.notify_all();
}

void Chip::FinishHeldJobs(const absl::Status& status) {
  while (!jobs_.empty() && !jobs_.front().is_on_device) Finish(status);
}

bool Chip::EndJobs(std::unique_lock<std::mutex>& lock, const char* why) {
  const Clock::time_point deadline = Clock::now() + kDrainPatience;
  ++resets_waiting_;
  std::vector<std::shared_ptr<JobEnd>> shared;
  for (const std::weak_ptr<JobEnd>& job : shared_jobs_) {
    if (const std::shared_ptr<JobEnd> end = job.lock()) shared.push_back(end);
  }
  for (const auto& end : shared) end->Fail(absl::AbortedError(why), index_);
  changed_.wait_until(lock, deadline, [&] {
    return compiles_ == 0 && (jobs_.empty() || !jobs_.front().is_on_device);
  });
  FinishHeldJobs(absl::AbortedError(why));
  lock.unlock();
  const bool peers_have_ended =
      std::ranges::all_of(shared, [&](const auto& end) { return end->Await(deadline); });
  lock.lock();
  --resets_waiting_;
  changed_.notify_all();
  return peers_have_ended && jobs_.empty() && compiles_ == 0;
}

berth_chip_health Chip::Health() {
  const std::lock_guard sensors_lock(sensors_mutex_);
  const absl::Status finding = adapter_->Examine(sensors_);
  const std::lock_guard lock(mutex_);
  // It says more than the error of a job that met the same fault.
  if (!finding.ok()) fault_ = finding;
  ReadCounter();
  berth_chip_health health = counters_;
  health.corrected_memory_errors = sensors_.corrected_memory_errors;
  health.uncorrected_memory_errors = sensors_.uncorrected_memory_errors;
  health.temperature_celsius = sensors_.temperature_celsius;
  SetText(health.advice, GetText(sensors_.advice));
  const std::string note = kernels_ ? kernels_->Note() : "";
  const std::string own_note = GetText(sensors_.note);
  SetText(health.note, absl::StrCat(note, note.empty() || own_note.empty() ? "" : " ", own_note));
  health.jobs_in_flight = jobs_.size();
  health.progress = health.kernels_run + health.jobs_completed;
  if (counter_ != nullptr && fault_.ok()) health.progress += WordOf(*counter_, 1);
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
