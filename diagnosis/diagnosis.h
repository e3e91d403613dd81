// Tests one chip, and says which part of it is at fault.

#ifndef BERTH_DIAGNOSIS_DIAGNOSIS_H_
#define BERTH_DIAGNOSIS_DIAGNOSIS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "calbin/calbin.h"
#include "diagnosis/bench.h"
#include "diagnosis/report.h"

namespace berth {

// The most memory that the quick level can use.
inline constexpr uint64_t kQuickDiagnosisBytes = uint64_t{72} << 20;

// What a diagnosis knows beyond the chip itself.
struct DiagnosisInputs {
  struct Model {
    std::string name;
    // Runs its golden where it serves. It fails as bench.h describes.
    std::function<absl::Status()> probe;
  };

  std::shared_ptr<const Calbin> witness;  // It may be null.
  std::vector<Model> models;              // Those on the chip.
  Rates usual_rates;
};

// Runs the checks in turn, up to the first that fails: the later ones would only fail for the same
// cause. It frees all that it takes, but for the jobs that it abandons. An error means that a reset
// or the caller has ended it, and says nothing about the chip.
absl::StatusOr<Diagnosis> Diagnose(const Bench& bench, const DiagnosisInputs& inputs);

}  // namespace berth

#endif  // BERTH_DIAGNOSIS_DIAGNOSIS_H_
