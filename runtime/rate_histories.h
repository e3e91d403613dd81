#ifndef BERTH_RUNTIME_RATE_HISTORIES_H_
#define BERTH_RUNTIME_RATE_HISTORIES_H_

#include <vector>

#include "base/mutex.h"
#include "diagnosis/report.h"
#include "proto/state.pb.h"
#include "runtime/fleet.h"

namespace berth {

// Each chip's rates in the latest diagnoses that it passed. Thread-safe.
class RateHistories {
 public:
  static constexpr int kLength = 16;

  // It drops what was measured on another card or another driver.
  RateHistories(const Fleet& fleet, const state::State& stored);

  // For a chip that has no history, those of the other chips of its kind.
  Rates Usual(ChipIndex chip) const;
  // Returns the change to store.
  state::Change Add(ChipIndex chip, const Rates& rates);

 private:
  mutable Mutex mutex_;
  std::vector<state::RateHistory> histories_ ABSL_GUARDED_BY(mutex_);  // By chip.
};

}  // namespace berth

#endif  // BERTH_RUNTIME_RATE_HISTORIES_H_
