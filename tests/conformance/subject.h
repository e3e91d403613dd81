#ifndef BERTH_TESTS_CONFORMANCE_SUBJECT_H_
#define BERTH_TESTS_CONFORMANCE_SUBJECT_H_

#include <chrono>
#include <cstdint>
#include <string>

namespace berth::conformance {

// What the suite is run on.
struct Subject {
  std::string driver;  // A spec. It runs in the case's own process, unless it has isolate=true.
  uint32_t chip = 0;   // For the cases that need just one.
  std::string model;   // A calbin to make jobs of, in the place of the driver's ops.
  std::chrono::seconds timeout{60};  // Of a case. One job gets half of it.
};

}  // namespace berth::conformance

#endif  // BERTH_TESTS_CONFORMANCE_SUBJECT_H_
