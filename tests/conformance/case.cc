#include "tests/conformance/case.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "tests/conformance/rig.h"

namespace berth::conformance {
namespace {

constexpr std::array<std::string_view, 8> kSuites = {"Abi",   "Memory", "Queues", "Chips",
                                                     "Reset", "Faults", "Ops",    "Models"};

thread_local std::string_view cited_rule;

std::vector<CaseSource>& Sources() {
  static std::vector<CaseSource> sources;
  return sources;
}

// Each reset meets a chip that the case has used.
Case AfterResets(const Case& one) {
  const auto body = [body = one.body](Rig& rig) {
    const std::vector<uint32_t> levels = rig.ResetLevels();
    body(rig);
    for (const uint32_t level : levels) {
      CALL(rig, reset, rig.chip(), level).MustBe({BERTH_OK}, absl::StrCat("of level ", level));
      SCOPED_TRACE(absl::StrCat("after a reset of level ", level));
      body(rig);
    }
  };
  return {"Reset", absl::StrCat("Then", one.suite, one.name), one.rule, body};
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
  for (size_t i = 0, count = cases.size(); i < count; ++i) {
    if (cases[i].repeats_after_resets) cases.push_back(AfterResets(cases[i]));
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
