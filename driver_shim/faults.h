#ifndef BERTH_DRIVER_SHIM_FAULTS_H_
#define BERTH_DRIVER_SHIM_FAULTS_H_

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <random>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace berth {

// docs/drivers.md says what each does.
enum class Fault {
  kCcuException,
  kHang,
  kCorruptOutput,
  kCorruptOnce,
  kDeviceLost,
  kSubmitError,
  kAllocationFailure,
  kSlowCompletion,
  kLateCompletion,
  kDuplicateCompletion,
  kResetFailure,
  // A seed never chooses those from here on: they lose tokens or the process, or take seconds.
  kSilentCorruption,
  kDriverCrash,
  kIllegalAddress,
  kResetHang,
  kSlowLoad,
};

// Refuses those that the driver `lacks`, as it does unknown ones.
absl::StatusOr<Fault> ParseFault(std::string_view name, std::initializer_list<Fault> lacks);

// The faults that await one chip. Not thread-safe.
class FaultSchedule {
 public:
  static constexpr size_t kMaxArmed = 1024;

  // With a `period`, one job in that many arms a random fault.
  FaultSchedule(uint32_t period, uint32_t seed) : period_(period), random_(seed) {}

  absl::Status Arm(Fault fault, uint32_t after_jobs);

  // Disarms and returns the first of `kinds` that is due.
  std::optional<Fault> Take(std::initializer_list<Fault> kinds);

  // Call once a job has started, after taking its faults.
  void CountJob();

 private:
  struct Armed {
    Fault fault;
    uint32_t jobs_left;
  };

  uint32_t period_;
  std::mt19937 random_;
  std::vector<Armed> armed_;
};

}  // namespace berth

#endif  // BERTH_DRIVER_SHIM_FAULTS_H_
