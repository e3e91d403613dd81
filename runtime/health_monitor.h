#ifndef BERTH_RUNTIME_HEALTH_MONITOR_H_
#define BERTH_RUNTIME_HEALTH_MONITOR_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "runtime/fleet.h"

namespace berth {

// What a driver last said of a chip.
struct ChipSnapshot {
  berth_chip_health health = {};
  uint64_t memory_used_bytes = 0;
  // Set if the driver has left a question unanswered, so that the rest is at least this old.
  std::optional<Duration> silent_for;
};

// Asks the drivers about their chips, so that nobody else has to wait for one. Each worker process
// has a thread, as has each device of a driver that runs in this process. Thread-safe.
class HealthMonitors {
 public:
  // A driver that takes longer than this to answer counts as silent, and is not waited for.
  static constexpr auto kPatience = std::chrono::milliseconds(200);

  // These run on a monitor's thread.
  struct Listener {
    std::function<void(ChipIndex)> on_unwell;  // At each look that finds the chip so.
    std::function<void()> on_late_answer;      // A silent driver has answered.
    std::function<bool(ChipIndex)> is_idle;    // Whether the chip is drained or has failed.
  };

  // `fleet` must outlive it.
  HealthMonitors(const Fleet& fleet, std::chrono::milliseconds interval, Listener listener);
  ~HealthMonitors();

  // Ends the threads, once their drivers have answered. The snapshots stay.
  void Stop();

  // Has the chip looked at now, without waiting.
  void Poke(ChipIndex chip);
  // Snapshots from after the call began, except those of silent drivers. It waits kPatience at
  // most, and not at all for a driver that is already silent.
  std::vector<ChipSnapshot> Fresh(const Chips& chips);
  bool IsSilent(ChipIndex chip) const;

 private:
  class Monitor;

  const Listener listener_;
  std::vector<std::unique_ptr<Monitor>> monitors_;
  std::vector<Monitor*> by_chip_;  // Null for an absent chip.
};

}  // namespace berth

#endif  // BERTH_RUNTIME_HEALTH_MONITOR_H_
