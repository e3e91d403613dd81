#include "driver_shim/gpu/job_end.h"

#include <algorithm>

namespace berth::gpu {

void JobEnd::Fail(const absl::Status& status, uint32_t chip) {
  const MutexLock lock(mutex_);
  if (!status_.ok()) return;
  status_ = status;
  culprit_ = chip;
}

absl::Status JobEnd::status() const {
  const MutexLock lock(mutex_);
  return status_;
}

void JobEnd::EndPart(std::chrono::nanoseconds compute) {
  const MutexLock lock(mutex_);
  compute_ = std::max(compute_, compute);
  if (--parts_left_ > 0) return;
  const std::string message(status_.message());
  report_(Sized<berth_completion>({.job_id = id_,
                                   .status = ToAbi(status_),
                                   .chip = culprit_,
                                   .message = status_.ok() ? nullptr : message.c_str(),
                                   .compute_ns = static_cast<uint64_t>(compute_.count())}));
  ended_.NotifyAll();
}

bool JobEnd::Await(std::chrono::steady_clock::time_point deadline) {
  const MutexLock lock(mutex_);
  while (parts_left_ > 0 && ended_.WaitUntil(mutex_, deadline)) {
  }
  return parts_left_ == 0;
}

}  // namespace berth::gpu
