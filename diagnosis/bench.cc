#include "diagnosis/bench.h"

#include <utility>

namespace berth {

void AbandonedJobs::Add(std::function<bool()> is_running) {
  const MutexLock lock(mutex_);
  jobs_.push_back(std::move(is_running));
}

void AbandonedJobs::Sweep() {
  std::vector<std::function<bool()>> jobs;
  {
    const MutexLock lock(mutex_);
    jobs.swap(jobs_);
  }
  for (std::function<bool()>& is_running : jobs) {
    if (is_running()) Add(std::move(is_running));
  }
}

}  // namespace berth
