#ifndef BERTH_EXECUTOR_SEGMENT_HOOK_H_
#define BERTH_EXECUTOR_SEGMENT_HOOK_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "executor/urgency.h"

namespace berth {

class ResidentModel;

// Why a job gave no valid output.
struct JobFailure {
  enum class Kind {
    kRefused,       // It was never started.
    kFailed,        // Its completion carried an error.
    kTimedOut,      // The device may still be running it.
    kInterrupted,   // So it may here, but it was the host that stopped waiting.
    kWrongNumbers,  // It completed, and its output cannot be right.
    kNotFinite,     // Likewise, and the output holds NaNs or infinities.
  };

  Kind kind;
  absl::Status cause;
  std::vector<std::string> stuck_chips;  // Of a timeout.
  std::optional<int> golden_program;     // Set if the job was a step of the golden.
};

struct SegmentSpan {
  static constexpr int kHelper = -1;

  int chip = 0;  // Its first logical chip.
  Time submitted;
  Time completed;
};

// What the host does between the segments of a job, where they are not simply run in order. It
// serves one job at a time, on that job's thread.
class SegmentHook {
 public:
  struct Position {
    int program = 0;
    int segment = 0;
  };
  // The host's copies of the regions. No device is using them.
  struct Job {
    Bytes input;
    MutableBytes output;
    std::vector<SegmentSpan>& spans;
  };

  virtual ~SegmentHook() = default;

  // Where the job goes, when in order it would go to `next`. That is segment 0 only at its start.
  // A position past a program's end ends it, and so does an error.
  virtual absl::StatusOr<Position> Steer(Position next, const Job& job) = 0;
  // The kind of failure that the last error of Steer() stands for.
  virtual JobFailure::Kind KindOfError() const { return JobFailure::Kind::kFailed; }
  // The device has just been given that segment.
  virtual void WhileRunning() {}
  // The job has failed.
  virtual void Abandon() {}
  // The golden has passed, and the model has no job.
  virtual std::optional<JobFailure> Probe(ResidentModel& /*model*/) { return std::nullopt; }
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_SEGMENT_HOOK_H_
