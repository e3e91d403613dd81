#ifndef BERTH_RUNTIME_CHIP_TESTS_H_
#define BERTH_RUNTIME_CHIP_TESTS_H_

#include <atomic>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "diagnosis/diagnosis.h"
#include "diagnosis/profile.h"
#include "runtime/controller.h"
#include "runtime/rate_histories.h"

namespace berth {

// Runs tests on the chips of a live node, on the caller's thread. A test has its memory from the
// ledger, and a chip has one test at a time. It claims nothing else, so a reset may end it.
// runtime.h has the contracts. Thread-safe.
class ChipTests {
 public:
  // `controller` must outlive it.
  ChipTests(Controller& controller, const state::State& stored)
      : controller_(controller), histories_(controller.fleet(), stored) {}

  absl::StatusOr<Diagnosis> Diagnose(const std::string& chip, DiagnosisLevel level,
                                     const Wait& wait);
  // The quick level on a chip that `reset` has just reset. It may call that again.
  absl::Status CheckAfterReset(ChipIndex chip, const std::function<absl::Status()>& reset,
                               const Wait& wait);
  absl::StatusOr<Profile> ProfileModel(const std::string& model, const ProfileRequest& request,
                                       const Scope& scope, const Wait& wait);
  // The latest of each chip.
  std::vector<Diagnosis> Diagnoses() const;

  // Ends the tests that are running, and refuses further ones.
  void Close() { is_closed_ = true; }

 private:
  // What a test has of the node, until it is destroyed.
  class Session;

  absl::StatusOr<Diagnosis> Diagnose(ChipIndex chip, DiagnosisLevel level, const Wait& wait);
  void Record(ChipIndex chip, const Diagnosis& diagnosis);

  Controller& controller_;
  RateHistories histories_;
  std::atomic<bool> is_closed_ = false;
  mutable Mutex mutex_;
  std::map<ChipIndex, Diagnosis> latest_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace berth

#endif  // BERTH_RUNTIME_CHIP_TESTS_H_
