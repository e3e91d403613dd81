#ifndef BERTH_EXECUTOR_JOB_HISTORY_H_
#define BERTH_EXECUTOR_JOB_HISTORY_H_

#include <algorithm>
#include <chrono>
#include <vector>

#include "executor/scheduler.h"

namespace berth {

// Knows how long one replica's jobs usually take, and so when one is late.
class JobHistory {
 public:
  // A job is late once it has taken this many times what is usual, and at least kLeastPatience.
  static constexpr int kLateFactor = 5;
  static constexpr Duration kLeastPatience = std::chrono::milliseconds(250);

  // `golden_time` stands in for a token's time until a job has ended.
  Duration PatienceFor(const Scheduler::Job& job, Duration golden_time) const {
    const Duration usual = Usual(job.program);
    const Duration for_a_token = slowest_token_ > Duration() ? slowest_token_ : golden_time;
    return std::max(kLeastPatience,
                    kLateFactor * (usual > Duration() ? usual : for_a_token * SizeOf(job)));
  }

  // What is usual fades slowly, and at most doubles with one job. So a chip that has become much
  // slower is late several times before that counts as its pace.
  void Add(const Scheduler::Job& job, Duration time) {
    const Duration usual = Usual(job.program);
    if (usual > Duration()) {
      usual_[job.program] =
          std::clamp(time, usual * 63 / 64, std::max(2 * usual, kLeastPatience / kLateFactor));
      return;
    }
    usual_.resize(std::max<size_t>(usual_.size(), job.program + 1));
    usual_[job.program] = time;
    slowest_token_ = std::max(slowest_token_, time / SizeOf(job));
  }

 private:
  static int SizeOf(const Scheduler::Job& job) {
    return static_cast<int>(std::max(job.tokens, job.lanes));
  }
  Duration Usual(size_t program) const {
    return program < usual_.size() ? usual_[program] : Duration();
  }

  std::vector<Duration> usual_;  // By program. Zero until it has run.
  Duration slowest_token_{};
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_JOB_HISTORY_H_
