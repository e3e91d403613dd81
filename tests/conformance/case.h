// Declaring cases, and ending them.
//
// A case has a process of its own, which ends at the first failed assertion. So
// helpers may assert too, on any thread, and never return to a broken driver.

#ifndef BERTH_TESTS_CONFORMANCE_CASE_H_
#define BERTH_TESTS_CONFORMANCE_CASE_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tests/conformance/subject.h"

namespace berth::conformance {

class Rig;

struct Case {
  std::string full_name() const { return suite + "." + name; }
  std::string_view profile() const { return suite == "Ops" || suite == "Models" ? "ops" : "core"; }

  std::string suite;
  std::string name;
  std::string rule;  // Of the driver guide.
  std::function<void(Rig&)> body;
  bool repeats_after_resets = false;  // A further case runs it after each level of reset.
};

// For cases that depend on the subject, or on a table.
using CaseSource = std::vector<Case> (*)(const Subject&);
bool AddCases(CaseSource source) noexcept;

// In the order in which a driver is brought up.
std::vector<Case> AllCases(const Subject& subject);

#define CONFORMANCE_CASE(suite, name, rule) CONFORMANCE_CASE_OF(suite, name, rule, false)
// For a rule that a driver may keep with state that a reset can spoil.
#define CONFORMANCE_CASE_AND_AFTER_RESETS(suite, name, rule) \
  CONFORMANCE_CASE_OF(suite, name, rule, true)

#define CONFORMANCE_CASE_OF(suite, name, rule, repeats)                        \
  void suite##name(Rig& rig);                                                  \
  std::vector<Case> List##suite##name(const Subject&) {                        \
    return {{#suite, #name, #rule, suite##name, repeats}};                     \
  }                                                                            \
  [[maybe_unused]] const bool kHas##suite##name = AddCases(List##suite##name); \
  void suite##name(Rig& rig)

// Fails the case. An empty `rule` is the case's own.
[[noreturn]] void Violate(std::string_view rule, const std::string& message);

// The rule of this thread's Violate(), if any.
std::string_view CitedRule();

// Ends the case, for want of something that a driver need not have.
[[noreturn]] void Unsupported(const std::string& reason);

template <typename... Parts>
void Require(bool condition, const Parts&... complaint) {
  if (!condition) Violate("", absl::StrCat(complaint...));
}

}  // namespace berth::conformance

#endif  // BERTH_TESTS_CONFORMANCE_CASE_H_
