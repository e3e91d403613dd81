#include "tests/conformance/report.h"

#include <algorithm>
#include <array>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "tests/conformance/rules.h"

namespace berth::conformance {
namespace {

// Recovery is proven once a driver has come back from a compute fault, a loss and a hang.
constexpr std::array<std::string_view, 3> kRecoveryCases = {
    "Faults.AComputeFaultSticksUntilAReset", "Faults.ALossSticksUntilTheDomainIsReset",
    "Faults.AHangShowsAndIsCured"};

std::string_view RecoveryOf(const Report& report) {
  size_t proofs = 0;
  for (const Result& result : report.cases()) {
    const bool is_relevant =
        result.name().starts_with("Reset.") || result.name().starts_with("Faults.");
    if (is_relevant && result.outcome() == Result::FAILED) return "failed";
    if (result.outcome() == Result::PASSED)
      proofs += std::ranges::count(kRecoveryCases, result.name());
  }
  return proofs == kRecoveryCases.size() ? "proven" : "unproven";
}

std::string Escaped(std::string_view text) {
  // The last two are valid UTF-8, and no characters of XML.
  return absl::StrReplaceAll(text, {{"&", "&amp;"},
                                    {"<", "&lt;"},
                                    {">", "&gt;"},
                                    {"\"", "&quot;"},
                                    {"\uFFFE", "\uFFFD"},
                                    {"\uFFFF", "\uFFFD"}});
}

std::string Explanation(const Result& result) {
  return absl::StrFormat("    %s\n    Rule %s: %s\n    Repeat: %s\n", result.message(),
                         result.rule(), result.rule_text(), result.repeat());
}

}  // namespace

std::string_view RuleText(std::string_view rule) {
  const auto* found = std::ranges::find(kRules, rule, &Rule::number);
  return found != kRules.end() ? found->text : "";
}

void Conclude(Report& report, bool is_partial) {
  const auto count = [&](Result::Outcome outcome) {
    return static_cast<uint32_t>(std::ranges::count(report.cases(), outcome, &Result::outcome));
  };
  report.set_passed(count(Result::PASSED));
  report.set_failed(count(Result::FAILED));
  report.set_unsupported(count(Result::UNSUPPORTED));
  report.set_recovery(RecoveryOf(report));
  std::map<std::string, uint64_t> jobs;  // By profile.
  for (const Result& result : report.cases()) {
    jobs[result.profile()] += result.jobs();
    report.set_seconds(report.seconds() + result.seconds());
  }
  for (const auto& [profile, correct] : jobs) {
    if (correct > 0 && report.failed() == 0 && !is_partial) report.add_profiles(profile);
  }
  report.set_conforms(!report.profiles().empty());
  if (report.conforms()) {
    report.set_verdict("The driver conforms to " + absl::StrJoin(report.profiles(), " and ") + ".");
  } else if (report.failed() > 0) {
    report.set_verdict("The driver does not conform.");
  } else if (is_partial) {
    report.set_verdict(
        "Nothing failed, but a run with --filter does not show that a driver conforms.");
  } else {
    report.set_verdict(
        "The driver does not conform: it ran no program. Give it ops, or a --model of native "
        "programs.");
  }
}

std::string FormatResult(const Result& result) {
  if (result.outcome() == Result::PASSED && result.refused_commands() > 0) {
    return absl::StrFormat("passed       %s, without %d commands that the chip lacks\n",
                           result.name(), result.refused_commands());
  }
  if (result.outcome() == Result::PASSED)
    return absl::StrFormat("passed       %s\n", result.name());
  if (result.outcome() == Result::UNSUPPORTED) {
    return absl::StrFormat("unsupported  %s: %s\n", result.name(), result.message());
  }
  return absl::StrFormat("FAILED       %s\n%s", result.name(), Explanation(result));
}

std::string FormatSummary(const Report& report) {
  const std::string_view recovery =
      report.recovery() == "proven" ? "Its recovery is proven, on injected faults."
      : report.recovery() == "failed"
          ? "Its recovery failed."
          : "Its recovery is unproven: that takes the faults ccu-exception, device-lost and hang.";
  return absl::StrFormat("\n%s: %d passed, %d failed, %d unsupported, in %.1f s\n%s\n%s\n",
                         report.description().empty() ? report.driver() : report.description(),
                         report.passed(), report.failed(), report.unsupported(), report.seconds(),
                         report.verdict(), recovery);
}

std::string FormatJUnit(const Report& report) {
  std::string cases;
  for (const Result& result : report.cases()) {
    const std::pair<std::string, std::string> name =
        absl::StrSplit(Escaped(result.name()), absl::MaxSplits('.', 1));
    absl::StrAppendFormat(&cases, R"(  <testcase classname="%s" name="%s" time="%.3f">)",
                          name.first, name.second, result.seconds());
    if (result.outcome() == Result::UNSUPPORTED) {
      absl::StrAppendFormat(&cases, R"(<skipped message="%s"/>)", Escaped(result.message()));
    } else if (result.outcome() == Result::FAILED) {
      absl::StrAppendFormat(&cases, R"(<failure type="%s" message="%s">%s</failure>)",
                            result.rule(), Escaped(result.message()), Escaped(Explanation(result)));
    }
    cases += "</testcase>\n";
  }
  return absl::StrFormat(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
<testsuite name="%s" tests="%d" failures="%d" errors="0" skipped="%d" time="%.3f">
%s  <system-out>%s</system-out>
</testsuite>
</testsuites>
)",
                         Escaped(report.driver()), report.cases_size(), report.failed(),
                         report.unsupported(), report.seconds(), cases,
                         Escaped(FormatSummary(report)));
}

}  // namespace berth::conformance
