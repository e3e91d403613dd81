// From the cases' results to a verdict, and to text for people and for CI systems.

#ifndef BERTH_TESTS_CONFORMANCE_REPORT_H_
#define BERTH_TESTS_CONFORMANCE_REPORT_H_

#include <string>
#include <string_view>

#include "tests/conformance/report.pb.h"

namespace berth::conformance {

// A rule's text, from the driver guide.
std::string_view RuleText(std::string_view rule);

// Fills in the counts and the verdict. A run of just some of a profile's cases can fail,
// but cannot conform.
void Conclude(Report& report, bool is_partial);

std::string FormatResult(const Result& result);
std::string FormatSummary(const Report& report);
std::string FormatJUnit(const Report& report);

}  // namespace berth::conformance

#endif  // BERTH_TESTS_CONFORMANCE_REPORT_H_
