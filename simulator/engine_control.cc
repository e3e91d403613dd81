// What is done to the engine's chips from outside their jobs: resets, stalls and injected faults.

#include <algorithm>
#include <csignal>
#include <numeric>

#include "base/status.h"
#include "simulator/engine.h"

namespace berth::sim {
namespace {

absl::Status Closing() { return absl::AbortedError("the driver is being closed"); }

}  // namespace

absl::Status Engine::Reset(uint32_t named, std::span<const uint32_t> reach, uint32_t level) {
  std::unique_lock lock(mutex_);
  const auto is_interrupted = [&] { return is_interrupted_; };
  if (chips_[named].faults.Take({Fault::kResetHang})) {
    stall_ended_.wait(lock, is_interrupted);
  } else if (*options_.reset_ms > 0) {
    stall_ended_.wait_for(lock, std::chrono::milliseconds(*options_.reset_ms), is_interrupted);
  }
  if (is_interrupted_) return Closing();
  AwaitStep(reach, lock);
  if (chips_[named].faults.Take({Fault::kResetFailure})) {
    return absl::InternalError("the chip did not come back from its reset (injected)");
  }
  if (level < BERTH_RESET_DOMAIN) BERTH_RETURN_IF_ERROR(CheckLocked({named, chips_[named].epoch}));
  for (const uint32_t index : reach) {
    FailJobsOn(index, absl::AbortedError("the chip was reset"));
    Chip& chip = chips_[index];
    chip.fault = absl::OkStatus();
    chip.affliction.reset();
    pacer_.Clear(index);
    chip.epoch += level >= BERTH_RESET_CONFIGURATION ? 1 : 0;
    ++chip.counters.resets;
  }
  stall_ended_.notify_all();
  return absl::OkStatus();
}

absl::Status Engine::Inject(uint32_t chip, Fault fault, uint32_t after_jobs) {
  std::unique_lock lock(mutex_);
  // These need no job to strike.
  if (after_jobs == 0 && (fault == Fault::kDeviceLost || fault == Fault::kDriverCrash)) {
    AwaitStep(DomainOf(chip), lock);
    Break(chip, fault);
    return absl::OkStatus();
  }
  return chips_[chip].faults.Arm(fault, after_jobs);
}

bool Engine::TakeFault(uint32_t chip, Fault fault) {
  const std::lock_guard lock(mutex_);
  return chips_[chip].faults.Take({fault}).has_value();
}

Defects Engine::DefectsOf(uint32_t chip) {
  const std::lock_guard lock(mutex_);
  return chips_[chip].defects;
}

void Engine::SetDefects(uint32_t chip, const Defects& defects) {
  const std::lock_guard lock(mutex_);
  chips_[chip].defects = defects;
}

Engine::Clock::time_point Engine::BookWrite(uint32_t chip, uint64_t bytes) {
  if (options_.pace == 0) return {};
  const std::lock_guard lock(mutex_);
  return pacer_.BookWrite(chip, options_.profile.WriteTime(bytes), Clock::now());
}

absl::Status Engine::Stall(uint32_t chip, Clock::time_point end) {
  if (end <= Clock::now()) return absl::OkStatus();
  std::unique_lock lock(mutex_);
  const Chip& stalled = chips_[chip];
  const uint64_t resets = stalled.counters.resets;
  const auto check = [&] {
    if (is_interrupted_) return Closing();
    if (stalled.counters.resets != resets) return absl::AbortedError("the chip was reset");
    return CheckLocked({chip, stalled.epoch});
  };
  stall_ended_.wait_until(lock, end, [&] { return !check().ok(); });
  return check();
}

void Engine::Interrupt() {
  const std::lock_guard lock(mutex_);
  is_interrupted_ = true;
  stall_ended_.notify_all();
}

std::vector<uint32_t> Engine::DomainOf(uint32_t chip) const {
  const uint32_t width = options_.resets_whole_board ? options_.chips_per_board : 1;
  std::vector<uint32_t> domain(width);
  std::iota(domain.begin(), domain.end(), chip / width * width);
  return domain;
}

void Engine::AwaitStep(std::span<const uint32_t> chips, std::unique_lock<std::mutex>& lock) {
  ++step_waiters_;
  changed_.wait(lock, [&] {
    return stepping_ == nullptr ||
           std::ranges::none_of(chips, [&](uint32_t chip) { return stepping_->RunsOn(chip); });
  });
  --step_waiters_;
  changed_.notify_all();  // The engine goes on once the caller lets go of the lock.
}

void Engine::Break(uint32_t index, Fault fault) {
  if (fault == Fault::kDriverCrash) {
    (void)std::raise(SIGKILL);
  } else if (fault == Fault::kHang) {
    chips_[index].affliction = fault;
  } else if (fault == Fault::kCcuException) {
    chips_[index].fault = FromAbi(BERTH_COMPUTE_FAULT, "compute unit exception (injected)");
    FailJobsOn(index, chips_[index].fault);
  } else {
    for (const uint32_t lost : DomainOf(index)) {
      chips_[lost].fault = FromAbi(BERTH_DEVICE_LOST, "the device fell off the bus (injected)");
      FailJobsOn(lost, chips_[lost].fault);
    }
    stall_ended_.notify_all();
  }
}

}  // namespace berth::sim
