#include "tests/conformance/selection.h"

#include <fnmatch.h>

#include "absl/strings/str_split.h"

namespace berth::conformance {
namespace {

bool MatchesAny(const Case& one, std::string_view patterns) {
  for (const std::string_view pattern : absl::StrSplit(patterns, ':')) {
    for (const std::string& name : {one.full_name(), one.suite, one.rule}) {
      if (fnmatch(std::string(pattern).c_str(), name.c_str(), FNM_CASEFOLD) == 0) return true;
    }
  }
  return false;
}

}  // namespace

std::vector<Case> Selection::From(std::vector<Case> cases) const {
  const std::pair<std::string_view, std::string_view> patterns =
      absl::StrSplit(filter, absl::MaxSplits('-', 1));
  std::erase_if(cases, [&](const Case& one) {
    return (!profile.empty() && one.profile() != profile) ||
           (!patterns.first.empty() && !MatchesAny(one, patterns.first)) ||
           MatchesAny(one, patterns.second);
  });
  return cases;
}

}  // namespace berth::conformance
