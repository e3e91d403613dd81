#ifndef BERTH_TESTS_CONFORMANCE_RUN_CASE_H_
#define BERTH_TESTS_CONFORMANCE_RUN_CASE_H_

#include <string>

#include "tests/conformance/case.h"
#include "tests/conformance/report.pb.h"

namespace berth::conformance {

// Runs a case in a new process, so that a driver that crashes or hangs fails just that
// one. Sets `description` if the driver opens. The caller must have no other thread.
Result RunCase(const Case& one, const Subject& subject, std::string& description);

}  // namespace berth::conformance

#endif  // BERTH_TESTS_CONFORMANCE_RUN_CASE_H_
