#include "simulator/engine.h"

#include <algorithm>
#include <limits>

#include "base/status.h"
#include "kernels/tensor.h"

namespace berth::sim {
namespace {

constexpr auto kSlowCompletionDelay = std::chrono::milliseconds(50);

uint64_t Nanoseconds(Seconds time) {
  return static_cast<uint64_t>(std::min(time.count(), 1e9) * 1e9);
}

size_t DownloadStep(const BoundPart& part) { return part.program->image.commands.size() + 1; }

// Null unless the step is a collective.
const Command* CollectiveAt(const BoundPart& part, size_t step) {
  if (step == 0 || step >= DownloadStep(part)) return nullptr;
  const Command& command = part.program->image.commands[step - 1];
  return berth_find_op(command.op)->collective ? &command : nullptr;
}

void Corrupt(Fault fault, MutableBytes bytes) {
  const std::span<float> values = MutableViewAs<float>(bytes);
  if (fault == Fault::kSilentCorruption) {
    for (float& value : values) value = -value;
  } else {
    std::ranges::fill(values, std::numeric_limits<float>::quiet_NaN());
  }
}

// Makes every second element of the command's last f32 result too large, and the others too small.
void Skew(const Command& command, const Regions& regions, uint32_t percent) {
  const berth_operand& result =
      command.operands[command.op == BERTH_OP_TOP_K ? +BERTH_TOP_VALUES : ResultIndex(command.op)];
  if (result.tensor.type != BERTH_TYPE_F32) return;
  const float error = static_cast<float>(percent) / 100;
  auto* values = regions.Find<float>(result);
  for (uint64_t i = 0, count = ElementCount(result.tensor); i < count; ++i) {
    values[i] *= i % 2 == 0 ? 1 + error : 1 - error;
  }
}

}  // namespace

bool Engine::Job::RunsOn(uint32_t chip) const {
  return std::ranges::any_of(plan->parts,
                             [&](const BoundPart& part) { return part.origin.chip == chip; });
}

Engine::Engine(const Options& options, Report report)
    : options_(options),
      report_(std::move(report)),
      pool_(options.threads),
      pacer_(options.chip_count(), options.pace) {
  for (uint32_t chip = 0; chip < options.chip_count(); ++chip) {
    chips_.push_back({.faults = {options.fault_period, options.fault_seed * 4096 + chip}});
  }
  chips_[0].defects.stuck_address = options.stuck_address;
  thread_ = std::thread(&Engine::Run, this);
}

Engine::~Engine() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
  while (!jobs_.empty()) Finish(jobs_.front(), absl::AbortedError("the driver was closed"), 0);
}

absl::Status Engine::Submit(uint64_t id, const berth_plan& plan) {
  std::unique_lock lock(mutex_);
  for (const BoundPart& part : plan.parts) {
    Chip& chip = chips_[part.origin.chip];
    BERTH_RETURN_IF_ERROR(chip.fault);
    BERTH_RETURN_IF_ERROR(CheckLocked(part.origin));
    if (chip.faults.Take({Fault::kSubmitError})) {
      return absl::UnavailableError("the queue refused the job (injected)");
    }
  }
  if (std::ranges::count(jobs_, &plan, &Job::plan) > 0) {
    return Invalid("the plan has a job in flight already");
  }
  const size_t parts = plan.parts.size();
  if (spare_jobs_.empty()) spare_jobs_.emplace_back();
  jobs_.splice(jobs_.end(), spare_jobs_, spare_jobs_.begin());
  Job& job = jobs_.back();
  job.plan = &plan;
  job.next_steps.assign(parts, 0);
  job.faults.assign(parts, std::nullopt);
  job.costs.assign(parts, {});
  job.parts_left = parts;
  job.completion = Sized<berth_completion>({.job_id = id});
  job.submitted = job.due = Clock::now();
  for (size_t i = 0; i < parts; ++i) {
    Chip& chip = chips_[plan.parts[i].origin.chip];
    // Time spent idle is no credit to spend later.
    chip.time_used = std::max(chip.time_used, time_floor_);
    chip.queue.emplace_back(&job, i);
    job.costs[i].chip = plan.parts[i].origin.chip;
    ++chip.counters.jobs_in_flight;
  }
  lock.unlock();
  changed_.notify_all();
  return absl::OkStatus();
}

absl::StatusOr<Origin> Engine::Stamp(uint32_t chip) {
  const std::lock_guard lock(mutex_);
  const Origin origin = {chip, chips_[chip].epoch};
  BERTH_RETURN_IF_ERROR(CheckLocked(origin));
  return origin;
}

absl::Status Engine::Check(Origin origin) {
  const std::lock_guard lock(mutex_);
  return CheckLocked(origin);
}

absl::Status Engine::CheckLocked(Origin origin) const {
  const Chip& chip = chips_[origin.chip];
  if (ToAbi(chip.fault) == BERTH_DEVICE_LOST) return chip.fault;
  if (origin.epoch != chip.epoch) return absl::AbortedError("the object is from before a reset");
  return absl::OkStatus();
}

berth_chip_health Engine::Health(uint32_t index) {
  const std::lock_guard lock(mutex_);
  Chip& chip = chips_[index];
  const bool is_pacing = std::ranges::any_of(held_jobs_, [&](const Job* job) {
    return std::ranges::count(job->costs, index, &PartCost::chip) > 0;
  });
  if (chip.affliction != Fault::kHang && (is_pacing || WaitsForPeer(chip)))
    ++chip.counters.progress;
  berth_chip_health health = chip.counters;
  health.status = ToAbi(chip.fault);
  if (health.status == BERTH_DEVICE_LOST) health.reset_level = BERTH_RESET_DOMAIN;
  SetText(health.reason, chip.fault.message());
  return health;
}

void Engine::Run() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (step_waiters_ > 0) {
      changed_.notify_all();
      changed_.wait(lock, [&] { return step_waiters_ == 0; });
    } else if (!held_jobs_.empty() && held_jobs_.front()->due <= Clock::now()) {
      Finish(*held_jobs_.front(), absl::OkStatus(), 0);
    } else if (Chip* chip = NextChip()) {
      Step(*chip, lock);
    } else if (!held_jobs_.empty()) {
      changed_.wait_until(lock, Clock::time_point(held_jobs_.front()->due));
    } else {
      changed_.wait(lock);
    }
  }
}

bool Engine::WaitsForPeer(const Chip& chip) const {
  if (chip.queue.empty()) return false;
  const auto [job, own] = chip.queue.front();
  if (CollectiveAt(job->plan->parts[own], job->next_steps[own]) == nullptr) return false;
  for (size_t i = 0; i < job->plan->parts.size(); ++i) {
    const BoundPart& part = job->plan->parts[i];
    if (CollectiveAt(part, job->next_steps[i]) == nullptr ||
        chips_[part.origin.chip].affliction == Fault::kHang) {
      return true;
    }
  }
  return false;
}

Engine::Chip* Engine::NextChip() {
  Chip* next = nullptr;
  for (Chip& chip : chips_) {
    if (chip.queue.empty() || chip.affliction == Fault::kHang || WaitsForPeer(chip)) continue;
    if (next == nullptr || chip.time_used < next->time_used) next = &chip;
  }
  return next;
}

void Engine::Step(Chip& chip, std::unique_lock<std::mutex>& lock) {
  Job& job = *chip.queue.front().first;
  const size_t own = chip.queue.front().second;
  const BoundPart& part = job.plan->parts[own];
  const size_t step = job.next_steps[own];
  if (Strike(part.origin.chip, job, own)) return;

  const std::optional<Fault> corruption =
      job.faults[own] == Fault::kCorruptOnce ? job.faults[own] : chip.affliction;
  std::optional<size_t> bad_sender;
  for (size_t i = 0; i < job.plan->parts.size(); ++i) {
    if (chips_[job.plan->parts[i].origin.chip].defects.has_bad_link) bad_sender = i;
  }
  stepping_ = &job;
  lock.unlock();
  const Clock::time_point start = Clock::now();
  Execute(job, own, step, corruption, bad_sender);
  const Clock::duration elapsed = Clock::now() - start;
  const Seconds modelled_before = job.costs[own].compute;
  Model(job, own, step);
  lock.lock();
  stepping_ = nullptr;

  time_floor_ = std::max(time_floor_, chip.time_used);
  chip.time_used += elapsed;
  const bool last = step == DownloadStep(part);
  berth_completion& times = job.completion;
  (step == 0 ? times.upload_ns
   : last    ? times.download_ns
             : times.compute_ns) += std::chrono::nanoseconds(elapsed).count();
  const bool collective = CollectiveAt(part, step) != nullptr;
  if (collective) CountLinks(job);
  // A collective is one step for all chips, whose real time they share.
  const Seconds command_time = options_.pace > 0
                                   ? pacer_.Scale(job.costs[own].compute - modelled_before)
                                   : Seconds(elapsed) / (collective ? job.next_steps.size() : 1);
  for (size_t i = 0; i < job.next_steps.size(); ++i) {
    if (i != own && !collective) continue;
    if (auto& timed = job.plan->parts[i].command_ns; timed && step > 0 && !last)
      (*timed)[job.next_steps[i] - 1] = Nanoseconds(command_time) * SlowdownOf(job);
    ++job.next_steps[i];
    ++chips_[job.plan->parts[i].origin.chip].counters.progress;
  }
  if (!last) return;
  chip.queue.erase(chip.queue.begin());
  if (--job.parts_left == 0) Retire(job);
}

void Engine::Model(Job& job, size_t own, size_t step) const {
  const BoundPart& part = job.plan->parts[own];
  PartCost& cost = job.costs[own];
  if (step == 0 || step == DownloadStep(part)) {
    uint64_t bytes = 0;
    for (const Copy& copy : step == 0 ? part.uploads : part.downloads) bytes += copy.from.size();
    (step == 0 ? cost.upload : cost.download) = options_.profile.TransferTime(bytes);
  } else if (CollectiveAt(part, step) == nullptr) {
    cost.compute +=
        options_.profile.ComputeTime(part.program->image.commands[step - 1], part.bindings.regions,
                                     part.bindings.kv_page_counts);
  }
}

void Engine::CountLinks(Job& job) {
  const std::vector<BoundPart>& parts = job.plan->parts;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Command& command = *CollectiveAt(parts[i], job.next_steps[i]);
    const Regions& regions = parts[i].bindings.regions;
    const uint64_t bytes = LinkBytes(command, regions, parts.size());
    const Seconds time = options_.profile.LinkTime(bytes);
    job.costs[i].compute += time + options_.profile.ComputeTime(command, regions, 0);
    berth_chip_health& counters = chips_[parts[i].origin.chip].counters;
    counters.link_bytes += bytes;
    counters.link_ns += Nanoseconds(time);
  }
}

void Engine::Execute(const Job& job, size_t own, size_t step, std::optional<Fault> corruption,
                     std::optional<size_t> bad_sender) {
  const BoundPart& part = job.plan->parts[own];
  if (step == 0 || step == DownloadStep(part)) {
    for (const Copy& copy : step == 0 ? part.uploads : part.downloads) {
      std::ranges::copy(copy.from, copy.to.begin());
      if (step > 0 && corruption) Corrupt(*corruption, copy.to);
    }
  } else if (CollectiveAt(part, step) == nullptr) {
    RunCommand(part.program->image.commands[step - 1], part.bindings);
  } else {
    RunCollective(job, bad_sender);
  }
}

void Engine::RunCommand(const Command& command, const cpu::Bindings& bindings) {
  cpu::Execute(command, bindings, pool_);
  if (command.op == options_.skewed_op) Skew(command, bindings.regions, options_.skew_percent);
}

void Engine::RunCollective(const Job& job, std::optional<size_t> bad_sender) {
  const std::vector<BoundPart>& parts = job.plan->parts;
  const auto command_of = [&](size_t i) { return CollectiveAt(parts[i], job.next_steps[i]); };
  std::vector<float> damaged;
  for (size_t receiver = 0; receiver < parts.size(); ++receiver) {
    collective_parts_.clear();
    for (size_t sender = 0; sender < parts.size(); ++sender) {
      const auto* sent = parts[sender].bindings.Find<const float>(*command_of(sender), 1);
      if (sender == bad_sender && sender != receiver) {
        damaged.assign(sent, sent + ElementCount(command_of(sender)->tensor(1)));
        for (size_t i = 0; i < damaged.size(); i += 16) damaged[i] = -damaged[i];
        sent = damaged.data();
      }
      collective_parts_.push_back(sent);
    }
    cpu::Bindings bindings = parts[receiver].bindings;
    bindings.regions.parts = collective_parts_;
    RunCommand(*command_of(receiver), bindings);
  }
}

bool Engine::Strike(uint32_t index, Job& job, size_t part) {
  using enum Fault;
  Chip& chip = chips_[index];
  std::optional<Fault>& fault = job.faults[part];
  const BoundPart& bound = job.plan->parts[part];
  const size_t step = job.next_steps[part];
  if (step == 0) {
    fault = chip.faults.Take({kCcuException, kHang, kCorruptOutput, kCorruptOnce, kSilentCorruption,
                              kDeviceLost, kDriverCrash, kSlowCompletion, kLateCompletion,
                              kDuplicateCompletion});
    chip.faults.CountJob();
  }
  // Halfway, so that the job leaves some of its KV written and some not.
  if (!fault || step < DownloadStep(bound) / 2) return false;
  if (fault == kCorruptOutput || fault == kSilentCorruption) chip.affliction = fault;
  if (fault != kCcuException && fault != kHang && fault != kDeviceLost && fault != kDriverCrash) {
    return false;
  }
  Break(index, *fault);
  return true;
}

int Engine::SlowdownOf(const Job& job) const {
  const auto is_throttled = [&](const BoundPart& part) {
    return chips_[part.origin.chip].defects.is_throttled;
  };
  return std::ranges::any_of(job.plan->parts, is_throttled) ? Defects::kThrottleFactor : 1;
}

void Engine::Retire(Job& job) {
  const int slowdown = SlowdownOf(job);
  for (PartCost& part : job.costs) part.compute *= slowdown;
  const PartCost cost = Slowest(job.costs);
  berth_completion& times = job.completion;
  times.modelled_ns = Nanoseconds(cost.upload + cost.compute + cost.download);
  const bool is_slow = std::ranges::count(job.faults, Fault::kSlowCompletion) > 0;
  if (options_.pace == 0 && !is_slow && slowdown == 1) return Finish(job, absl::OkStatus(), 0);
  job.due = Clock::now() + std::chrono::nanoseconds(times.compute_ns * (slowdown - 1));
  times.compute_ns *= slowdown;
  if (options_.pace > 0) {
    job.due = pacer_.Book(job.costs, job.submitted);
    times.upload_ns = pacer_.Scale(cost.upload).count();
    times.compute_ns = pacer_.Scale(cost.compute).count();
    times.download_ns = pacer_.Scale(cost.download).count();
  }
  if (is_slow) job.due = std::max(job.due, Clock::now()) + kSlowCompletionDelay;
  held_jobs_.insert(std::ranges::upper_bound(held_jobs_, job.due, {}, &Job::due), &job);
}

void Engine::Finish(Job& job, const absl::Status& status, uint32_t culprit) {
  const std::string message(status.message());
  berth_completion completion = job.completion;
  completion.status = ToAbi(status);
  completion.chip = culprit;
  completion.message = status.ok() ? nullptr : message.c_str();
  const auto has = [&](Fault fault) {
    return status.ok() && std::ranges::count(job.faults, fault) > 0;
  };
  const bool late = has(Fault::kLateCompletion);
  const bool duplicate = has(Fault::kDuplicateCompletion);
  const Origin first = job.plan->parts[0].origin;

  for (const BoundPart& part : job.plan->parts) {
    Chip& chip = chips_[part.origin.chip];
    std::erase_if(chip.queue, [&](const auto& entry) { return entry.first == &job; });
    --chip.counters.jobs_in_flight;
    ++(status.ok() ? chip.counters.jobs_completed : chip.counters.jobs_failed);
  }
  std::erase(held_jobs_, &job);
  spare_jobs_.splice(spare_jobs_.begin(), jobs_, std::ranges::find(jobs_, job.plan, &Job::plan));

  // A late completion turns up with the first job after its chip's next reset.
  std::erase_if(late_completions_, [&](const auto& held) {
    const bool due = held.first.chip == first.chip && held.first.epoch != first.epoch;
    if (due) report_(held.second);
    return due;
  });
  if (late) {
    late_completions_.emplace_back(first, completion);
    return;
  }
  report_(completion);
  if (duplicate) report_(completion);
}

void Engine::FailJobsOn(uint32_t chip, const absl::Status& status) {
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    Job& job = *next++;
    if (job.RunsOn(chip)) Finish(job, status, chip);
  }
}

}  // namespace berth::sim
