#include "calbin/expectation.h"

#include <algorithm>
#include <cmath>

#include "abi/berth_driver.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "base/utf8.h"
#include "kernels/relative_error.h"

namespace berth {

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
  if (!std::ranges::all_of(ViewAs<float>(actual),
                           [](float value) { return std::isfinite(value); })) {
    return GoldenMiss{describe(" is not finite"), /*is_finite=*/false};
  }
  const double error =
      RelativeError(ViewAs<float>(actual), ViewAs<float>(expected), expectation.ignore_offset());
  VLOG(1) << "golden of " << Printable(program.name()) << ": relative error " << error << " of "
          << expectation.tolerance();
  if (error <= expectation.tolerance()) return std::nullopt;
  return GoldenMiss{describe(" has a relative error of ", error, ", and the tolerance is ",
                             expectation.tolerance())};
}

}  // namespace berth
