#include "tests/conformance/case.h"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace berth::conformance {
namespace {

constexpr std::array<std::string_view, 8> kSuites = {"Abi",   "Memory", "Queues", "Chips",
                                                     "Reset", "Faults", "Ops",    "Models"};

thread_local std::string_view cited_rule;

std::vector<CaseSource>& Sources() {
  static std::vector<CaseSource> sources;
  return sources;
}

}  // namespace

bool AddCases(CaseSource source) noexcept {
  Sources().push_back(source);
  return true;
}

std::vector<Case> AllCases(const Subject& subject) {
  std::vector<Case> cases;
  for (const CaseSource source : Sources()) {
    std::ranges::move(source(subject), std::back_inserter(cases));
  }
  std::ranges::stable_sort(cases, {},
                           [](const Case& one) { return std::ranges::find(kSuites, one.suite); });
  return cases;
}

void Violate(std::string_view rule, const std::string& message) {
  cited_rule = rule;
  ADD_FAILURE() << message;
  std::abort();  // Not reached: the listener ends the process.
}

std::string_view CitedRule() { return cited_rule; }

void Unsupported(const std::string& reason) {
  [&] { GTEST_SKIP() << reason; }();
  std::abort();  // Likewise.
}

}  // namespace berth::conformance
