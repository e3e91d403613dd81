#ifndef BERTH_EXECUTOR_PROBE_PACER_H_
#define BERTH_EXECUTOR_PROBE_PACER_H_

#include <algorithm>
#include <chrono>
#include <cstddef>

#include "executor/urgency.h"

namespace berth {

// Decides when a busy model runs its golden, so that probes take a set share of its time on the
// chip. The more it computes, the sooner a chip that gives wrong numbers is found. Not thread-safe.
class ProbePacer {
 public:
  // For a model that holds its answers back, whose clients wait for each probe.
  static constexpr double kHoldingShare = 0.04;
  // Each probe also empties the pipeline, which would cost a tiny model more than its golden does.
  static constexpr Duration kLeastWork = std::chrono::milliseconds(200);

  // A `share` of 0 asks for no probe, unless answers are held.
  ProbePacer(double share, bool holds_answers)
      : share_(holds_answers ? std::max(share, kHoldingShare) : share),
        least_work_(holds_answers ? Duration() : kLeastWork) {}

  // A probe has passed, and took this long. The first is due soon: the golden of a load ran on cold
  // memory, and says little about the cost of the next.
  void NoteProbe(Duration cost) {
    // One probe that was held up must not put the next one far off.
    cost_ = cost_ > Duration() ? std::min(cost, cost_ * 5 / 4) : cost;
    work_ = lost_ = {};
  }

  // Jobs have run for `time`, while `held` of the model's `requests` were complete and only waited
  // for a probe. Count none as held while others queue for the room that those have left.
  void NoteWork(Duration time, size_t held, size_t requests) {
    work_ += time;
    if (held > 0) lost_ += time * held / requests;
  }

  // A probe is also due once waiting for it has cost the clients as much as running it would.
  bool is_due() const {
    if (share_ == 0) return false;
    return lost_ > cost_ || (work_ > least_work_ && work_ * share_ > cost_ * (1 - share_));
  }

 private:
  const double share_;
  const Duration least_work_;
  Duration cost_{};
  Duration work_{};
  Duration lost_{};
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_PROBE_PACER_H_
