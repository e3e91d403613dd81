#ifndef BERTH_DRIVER_SHIM_GPU_JOB_END_H_
#define BERTH_DRIVER_SHIM_GPU_JOB_END_H_

#include <chrono>
#include <functional>

#include "base/mutex.h"
#include "driver_shim/abi.h"

namespace berth::gpu {

// Gathers the ends of a job's parts, one for each chip, into its one completion. Thread-safe.
class JobEnd {
 public:
  using Report = std::function<void(const berth_completion&)>;

  // `report` must outlive the last part.
  JobEnd(uint64_t id, size_t parts, const Report& report)
      : id_(id), is_shared_(parts > 1), report_(report), parts_left_(parts) {}

  bool is_shared() const { return is_shared_; }

  // The first error is the job's. The other chips see it, and stop waiting for their peers.
  void Fail(const absl::Status& status, uint32_t chip);
  absl::Status status() const;

  // The last part reports the job.
  void EndPart(std::chrono::nanoseconds compute);
  // Whether the job has been reported by then.
  bool Await(std::chrono::steady_clock::time_point deadline);

 private:
  const uint64_t id_;
  const bool is_shared_;
  const Report& report_;

  mutable Mutex mutex_;
  CondVar ended_;
  size_t parts_left_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  uint32_t culprit_ ABSL_GUARDED_BY(mutex_) = 0;
  std::chrono::nanoseconds compute_ ABSL_GUARDED_BY(mutex_){};
};

}  // namespace berth::gpu

#endif  // BERTH_DRIVER_SHIM_GPU_JOB_END_H_
