// What a Runtime says of itself. docs/operations.md explains the states.

#ifndef BERTH_RUNTIME_REPORTS_H_
#define BERTH_RUNTIME_REPORTS_H_

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace berth {

enum class ModelState {
  kValidating,   // Its calbin and its room are being checked.
  kConfiguring,  // It is being copied to its chips.
  kWarming,      // Its golden is running.
  kReady,
  kRecovering,  // It was ready, and is being restored or moved. Requests wait.
  kDraining,    // It finishes its requests, and takes no new ones.
  kUnloading,   // Its memory is being freed.
  kSuspended,   // Its chip is drained, and it has nowhere else to go.
  kFailed,      // It holds no memory, and its reason says why.
};

enum class ChipState {
  kHealthy,
  kCordoned,    // Healthy, and closed to new models.
  kDrained,     // Cordoned, and cleared of its models.
  kRecovering,  // Quarantined after a fault, while it is reset and checked.
  kFailed,      // Out of service until an operator resets it.
};

// "READY", "HEALTHY".
std::string_view NameOf(ModelState state);
std::string_view NameOf(ChipState state);

// How long the jobs of one kind took.
struct JobTimes {
  // The upper bound of each bucket but the last, which has none.
  static constexpr std::array kBounds = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                         0.25,  0.5,    1.0,   2.5,  5.0,   10.0};

  std::array<uint64_t, kBounds.size() + 1> counts{};
  double seconds = 0;
};

struct ModelCounters {
  uint64_t requests = 0;
  uint64_t refused_requests = 0;
  uint64_t prefilled_tokens = 0;
  uint64_t decoded_tokens = 0;
  uint64_t failed_jobs = 0;
  JobTimes prefill;
  JobTimes decode;
  JobTimes tensors;
};

struct ModelReport {
  std::string name;
  ModelState state = ModelState::kValidating;
  std::string reason;
  uint64_t generation = 0;
  std::string digest;
  std::string path;
  std::vector<std::string> chips;
  bool pinned = false;
  std::string virtual_device;
  uint64_t memory_bytes = 0;
  uint32_t context_length = 0;  // 0 unless it generates tokens.
  uint64_t kv_tokens = 0;
  uint64_t kv_tokens_used = 0;
  uint64_t waiting_requests = 0;
  uint64_t running_requests = 0;
  ModelCounters counters;
};

struct ChipReport {
  std::string id;
  ChipState state = ChipState::kHealthy;
  std::string reason;
  std::string action;  // What an operator should do.
  std::string reset_domain;
  std::vector<std::string> models;
  uint64_t memory_bytes = 0;
  uint64_t memory_used_bytes = 0;
  uint64_t jobs_in_flight = 0;
  uint64_t jobs_completed = 0;
  uint64_t jobs_failed = 0;
  uint64_t resets = 0;
  uint32_t recoveries_left = 0;  // In its domain's budget.

  bool is_unhealthy() const {
    return state == ChipState::kRecovering || state == ChipState::kFailed;
  }
};

struct DeviceReport {
  struct Chip {
    std::string id;
    uint64_t memory_bytes = 0;
    std::string reset_domain;
    std::vector<std::string> links;
  };

  std::string id;
  std::string driver;
  std::string driver_version;
  std::string model;
  std::string hardware_id;
  std::string bus_address;
  std::string firmware_version;
  int32_t numa_node = -1;
  bool isolated = false;
  bool deterministic = false;
  std::vector<Chip> chips;
};

// A named set of chips, with a cap on what its models may take of them.
struct VirtualDevice {
  std::string name;
  std::vector<std::string> chips;
  uint64_t memory_quota_bytes = 0;  // Over all of its chips. 0: no cap.
  std::string owner;

  // Only in reports.
  uint64_t memory_used_bytes = 0;
  std::vector<std::string> models;
};

struct Event {
  uint64_t sequence = 0;  // From 1.
  std::chrono::system_clock::time_point time;
  std::string kind;     // "chip_reset"
  std::string subject;  // A chip, a model or a virtual device.
  std::string message;
  bool is_warning = false;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_REPORTS_H_
