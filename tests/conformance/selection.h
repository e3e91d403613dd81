#ifndef BERTH_TESTS_CONFORMANCE_SELECTION_H_
#define BERTH_TESTS_CONFORMANCE_SELECTION_H_

#include <string>
#include <vector>

#include "tests/conformance/case.h"

namespace berth::conformance {

// Which cases to run.
struct Selection {
  std::vector<Case> From(std::vector<Case> cases) const;

  std::string profile;  // Empty for both.
  // Patterns with * and ?, separated by colons, and after a "-" those to leave out. One
  // matches a case's full name, its suite or its rule, in capitals or not. Empty for all.
  std::string filter;
};

}  // namespace berth::conformance

#endif  // BERTH_TESTS_CONFORMANCE_SELECTION_H_
