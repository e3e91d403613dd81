// simulate COUNT [EXPECTED]: runs the scenarios of the seeds below COUNT, and prints the history of
// the first that breaks an invariant. With EXPECTED, a control plane with a planted bug is under
// test, and the run passes only if some scenario breaks an invariant whose text has those words.

#include <iostream>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "runtime/control/simulation/scenario.h"

// NOLINTNEXTLINE(bugprone-exception-escape): a test that fails may end abruptly.
int main(int argc, char** argv) {
  uint32_t count = 0;
  CHECK(argc > 1 && absl::SimpleAtoi(argv[1], &count)) << "usage: simulate COUNT [EXPECTED]";
  const std::string expected = absl::StrJoin(argv + 2, argv + argc, " ");
  berth::control::Coverage seen;
  for (uint32_t seed = 0; seed < count; ++seed) {
    const std::string violation = berth::control::RunScenario(seed, seen);
    if (violation.empty() || violation.find(expected) == std::string::npos) continue;
    berth::control::RunScenario(seed, seen, &std::cout);
    std::cout << "Seed " << seed << ": " << violation << "\n";
    return expected.empty() ? 1 : 0;
  }
  std::cout << count << " scenarios, " << seen.steps
            << " steps, none of which broke an invariant\n";
  bool is_thorough = true;
  for (const auto& [what, times] : {std::pair("loads", seen.loads),
                                    {"swaps in place", seen.swaps_in_place},
                                    {"moves", seen.moves},
                                    {"resets", seen.resets},
                                    {"witnesses", seen.witnesses},
                                    {"pre-empted actions", seen.preemptions},
                                    {"overdue actions", seen.overdue_actions},
                                    {"failed chips", seen.failed_chips},
                                    {"models that came back", seen.comebacks},
                                    {"crashes", seen.crashes}}) {
    std::cout << "  " << what << ": " << times << "\n";
    is_thorough = is_thorough && times * 100 >= count;
  }
  if (!is_thorough) std::cout << "Some of these are too rare for the scenarios to test them.\n";
  return expected.empty() && is_thorough ? 0 : 1;
}
