#include "runtime/health_monitor.h"

#include <algorithm>
#include <utility>

namespace berth {

using Clock = std::chrono::steady_clock;

class HealthMonitors::Monitor {
 public:
  Monitor(const Fleet& fleet, Chips chips, std::chrono::milliseconds interval,
          const Listener& listener)
      : fleet_(fleet), chips_(std::move(chips)), interval_(interval), listener_(listener) {}

  void AskToStop() {
    const MutexLock lock(mutex_);
    is_stopping_ = true;
    changed_.NotifyAll();
  }
  void Join() {
    if (thread_.joinable()) thread_.join();
  }

  // Returns the number of a look that begins after this call.
  uint64_t Poke() {
    const MutexLock lock(mutex_);
    is_poked_ = true;
    changed_.NotifyAll();
    return looks_ + (look_began_ ? 2 : 1);
  }

  ChipSnapshot After(uint64_t look, ChipIndex chip, Time deadline) {
    const MutexLock lock(mutex_);
    while (looks_ < look && !is_stopping_ && !SilentFor() &&
           changed_.WaitUntil(mutex_,
                              std::min(deadline, look_began_.value_or(deadline) + kPatience))) {
    }
    ChipSnapshot snapshot = snapshots_[chip];
    snapshot.silent_for = SilentFor();
    return snapshot;
  }

  bool IsSilent() {
    const MutexLock lock(mutex_);
    return SilentFor().has_value();
  }

 private:
  std::optional<Duration> SilentFor() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!look_began_) return std::nullopt;
    const Duration age = Clock::now() - *look_began_;
    return age >= kPatience ? std::optional(age) : std::nullopt;
  }

  bool AwaitNextLook() {
    const Time due = Clock::now() + interval_;
    const MutexLock lock(mutex_);
    while (!is_poked_ && !is_stopping_ && changed_.WaitUntil(mutex_, due)) {
    }
    if (is_stopping_) return false;
    is_poked_ = false;
    look_began_ = Clock::now();
    return true;
  }

  // Returns whether the driver had been silent.
  bool EndLook() {
    const MutexLock lock(mutex_);
    const bool was_silent = SilentFor().has_value();
    look_began_.reset();
    ++looks_;
    changed_.NotifyAll();
    return was_silent;
  }

  void Look(ChipIndex index) {
    const Chip& chip = fleet_.chip(index);
    chip.driver->SetIdle(chip.index, listener_.is_idle(index));
    const absl::StatusOr<berth_chip_health> health = chip.driver->QueryHealth(chip.index);
    // Before the look ends, so that a report which waits for it has the chip's new state too.
    if (!health.ok() || health->status != BERTH_OK) listener_.on_unwell(index);
    const berth_memory_statistics memory =
        chip.driver->MemoryStatistics(chip.index).value_or(berth_memory_statistics{});
    const MutexLock lock(mutex_);
    ChipSnapshot& snapshot = snapshots_[index];
    snapshot.memory_used_bytes = memory.used_bytes;
    if (health.ok()) {
      snapshot.health = *health;
    } else {
      snapshot.health.status = BERTH_DEVICE_LOST;  // Its counters stay, and so never fall.
    }
  }

  void Run() {
    while (AwaitNextLook()) {
      for (const ChipIndex chip : chips_) Look(chip);
      if (EndLook()) listener_.on_late_answer();
    }
  }

  const Fleet& fleet_;
  const Chips chips_;
  const std::chrono::milliseconds interval_;
  const Listener& listener_;

  Mutex mutex_;
  CondVar changed_;
  std::map<ChipIndex, ChipSnapshot> snapshots_ ABSL_GUARDED_BY(mutex_);
  uint64_t looks_ ABSL_GUARDED_BY(mutex_) = 0;  // Those that have ended.
  std::optional<Time> look_began_ ABSL_GUARDED_BY(mutex_);
  bool is_poked_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::thread thread_{&Monitor::Run, this};
};

HealthMonitors::HealthMonitors(const Fleet& fleet, std::chrono::milliseconds interval,
                               Listener listener)
    : listener_(std::move(listener)), by_chip_(fleet.topology().size()) {
  const control::Topology& topology = fleet.topology();
  for (ChipIndex first = 0; first < topology.size(); ++first) {
    if (topology[first].is_absent || by_chip_[first] != nullptr) continue;
    Chips chips = topology.Reach(first, BERTH_RESET_WORKER);
    if (chips.empty()) chips = topology.FindTarget(topology[first].device).value();
    monitors_.push_back(std::make_unique<Monitor>(fleet, chips, interval, listener_));
    for (const ChipIndex chip : chips) by_chip_[chip] = monitors_.back().get();
  }
}

HealthMonitors::~HealthMonitors() { Stop(); }

void HealthMonitors::Stop() {
  for (const std::unique_ptr<Monitor>& monitor : monitors_) monitor->AskToStop();
  for (const std::unique_ptr<Monitor>& monitor : monitors_) monitor->Join();
}

void HealthMonitors::Poke(ChipIndex chip) {
  if (by_chip_[chip] != nullptr) by_chip_[chip]->Poke();
}

std::vector<ChipSnapshot> HealthMonitors::Fresh(const Chips& chips) {
  const Time deadline = Clock::now() + kPatience;
  std::map<Monitor*, uint64_t> looks;
  for (const ChipIndex chip : chips) {
    Monitor* monitor = by_chip_[chip];
    if (monitor != nullptr && !looks.contains(monitor)) looks[monitor] = monitor->Poke();
  }
  std::vector<ChipSnapshot> snapshots;
  for (const ChipIndex chip : chips) {
    Monitor* monitor = by_chip_[chip];
    snapshots.push_back(monitor != nullptr ? monitor->After(looks[monitor], chip, deadline)
                                           : ChipSnapshot());
  }
  return snapshots;
}

bool HealthMonitors::IsSilent(ChipIndex chip) const {
  return by_chip_[chip] != nullptr && by_chip_[chip]->IsSilent();
}

}  // namespace berth
