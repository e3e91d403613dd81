// What a diagnosis finds.

#ifndef BERTH_DIAGNOSIS_REPORT_H_
#define BERTH_DIAGNOSIS_REPORT_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "executor/urgency.h"

namespace berth {

enum class DiagnosisLevel {
  kQuick,  // A sample of the free memory and one case of each op. It can run beside models.
  kLong,   // All of the memory, many cases of each op, and the long goldens.
};

// By name: operations or bytes in a second.
using Rates = std::map<std::string, double>;

struct Diagnosis {
  struct Check {
    enum class Result { kPassed, kSkipped, kSlow, kFailed };

    std::string name;  // "memory", "ops", "links".
    Result result = Result::kPassed;
    std::string detail;
    Duration time{};
  };

  enum class Verdict {
    kPassed,
    kUnknown,   // No check that computes could run.
    kDegraded,  // Its results are right, and it is much slower than it has been.
    kFailed,
  };

  std::string chip;
  DiagnosisLevel level = DiagnosisLevel::kQuick;
  Verdict verdict = Verdict::kPassed;
  // These three are empty or OK if it passed.
  std::string failing_part;   // "memory", "the op softmax", "the link from sim0-0 to sim0-1".
  absl::Status cause;         // See bench.h for its codes.
  std::string action;         // What an operator should do.
  bool blames_link = false;   // So the chip itself may be sound.
  std::vector<Check> checks;  // They end at the first that fails.
  Rates rates;
};

}  // namespace berth

#endif  // BERTH_DIAGNOSIS_REPORT_H_
