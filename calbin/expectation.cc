#include "calbin/expectation.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "abi/berth_driver.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "base/utf8.h"
#include "kernels/relative_error.h"

namespace berth {
namespace {

// Takes out of both lists each NaN and infinity that they have in the same place.
void DropSharedNonFinite(std::vector<float>& actual, std::vector<float>& expected) {
  size_t kept = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(actual[i]) ? std::isnan(expected[i])
                              : std::isinf(actual[i]) && actual[i] == expected[i])
      continue;
    actual[kept] = actual[i];
    expected[kept++] = expected[i];
  }
  actual.resize(kept);
  expected.resize(kept);
}

std::vector<float> FloatsIn(Bytes bytes) {
  const std::span values = ViewAs<float>(bytes);
  return {values.begin(), values.end()};
}

}  // namespace

std::optional<GoldenMiss> Compare(const manifest::Program& program,
                                  const manifest::Expectation& expectation, Bytes output,
                                  Bytes expected) {
  const manifest::Port& port = program.outputs(static_cast<int>(expectation.output()));
  const Bytes actual = output.subspan(port.offset(), expected.size());
  const auto describe = [&](const auto&... how) {
    return absl::StrCat("the golden of ", Quoted(program.name()), " failed: ", Quoted(port.name()),
                        how...);
  };
  if (port.tensor().type() != BERTH_TYPE_F32) {
    if (std::ranges::equal(actual, expected)) return std::nullopt;
    return GoldenMiss{describe(" differs")};
  }
  std::vector<float> values = FloatsIn(actual);
  std::vector<float> wanted = FloatsIn(expected);
  if (port.allows_non_finite()) DropSharedNonFinite(values, wanted);
  if (values.empty()) return std::nullopt;
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    return GoldenMiss{describe(" is not finite"), /*is_finite=*/false};
  const double error = RelativeError(values, wanted, expectation.ignore_offset());
  VLOG(1) << "golden of " << Printable(program.name()) << ": relative error " << error << " of "
          << expectation.tolerance();
  if (error <= expectation.tolerance()) return std::nullopt;
  return GoldenMiss{describe(" has a relative error of ", error, ", and the tolerance is ",
                             expectation.tolerance())};
}

}  // namespace berth
