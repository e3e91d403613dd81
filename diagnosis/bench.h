// What the checks of a diagnosis work with.
//
// A check's error says what became of it:
//   kDataLoss                            the chip gave wrong numbers;
//   kDeadlineExceeded                    a job hung, and the chip needs a reset;
//   kUnimplemented, kResourceExhausted   the check cannot run here;
//   kAborted, kCancelled                 a reset or the caller has ended the diagnosis;
//   any other                            the driver reported a fault.

#ifndef BERTH_DIAGNOSIS_BENCH_H_
#define BERTH_DIAGNOSIS_BENCH_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "base/mutex.h"
#include "diagnosis/report.h"
#include "executor/chip.h"

namespace berth {

inline bool CannotRun(const absl::Status& status) {
  return absl::IsUnimplemented(status) || absl::IsResourceExhausted(status);
}

// Owns the buffers of jobs that were given up, until their chips are done with them. Destroy it
// after the drivers have been closed, and before they are destroyed. Thread-safe.
class AbandonedJobs {
 public:
  // `is_running` owns the buffers.
  void Add(std::function<bool()> is_running);
  // Frees those whose jobs have ended. It calls their drivers.
  void Sweep();

 private:
  Mutex mutex_;
  std::vector<std::function<bool()>> jobs_ ABSL_GUARDED_BY(mutex_);
};

struct Bench {
  // What a test of a link takes on the chip at its other end.
  static constexpr uint64_t kPeerRoom = 1 << 20;

  bool is_long() const { return level == DiagnosisLevel::kLong; }
  absl::Status CheckWanted() const {
    return should_stop && should_stop() ? absl::CancelledError("the diagnosis was cancelled")
                                        : absl::OkStatus();
  }

  Chip chip;
  uint64_t room = 0;  // The memory that may be taken on it.
  AbandonedJobs* abandoned = nullptr;
  std::chrono::milliseconds watchdog{};
  DiagnosisLevel level = DiagnosisLevel::kQuick;
  std::vector<Chip> peers;  // Linked chips.
  std::function<bool()> should_stop;
};

}  // namespace berth

#endif  // BERTH_DIAGNOSIS_BENCH_H_
