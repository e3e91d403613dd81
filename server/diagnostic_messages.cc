#include "server/diagnostic_messages.h"

#include <array>

#include "base/utf8.h"
#include "executor/time_histogram.h"

namespace berth {

v1::Diagnosis ToApi(const Diagnosis& diagnosis) {
  constexpr std::array kVerdicts = {v1::Diagnosis::PASSED, v1::Diagnosis::UNKNOWN,
                                    v1::Diagnosis::DEGRADED, v1::Diagnosis::FAILED};
  constexpr std::array kResults = {"passed", "skipped", "slow", "failed"};
  v1::Diagnosis result;
  result.set_chip(diagnosis.chip);
  result.set_level(diagnosis.level == DiagnosisLevel::kLong ? v1::Diagnosis::LONG
                                                            : v1::Diagnosis::QUICK);
  result.set_verdict(kVerdicts[static_cast<size_t>(diagnosis.verdict)]);
  result.set_failing_part(diagnosis.failing_part);
  result.set_cause(Printable(diagnosis.cause.message()));
  result.set_action(diagnosis.action);
  for (const Diagnosis::Check& check : diagnosis.checks) {
    v1::Diagnosis::Check& added = *result.add_checks();
    added.set_name(check.name);
    added.set_result(kResults[static_cast<size_t>(check.result)]);
    added.set_detail(Printable(check.detail));
    added.set_seconds(ToSeconds(check.time));
  }
  result.mutable_rates()->insert(diagnosis.rates.begin(), diagnosis.rates.end());
  return result;
}

}  // namespace berth
