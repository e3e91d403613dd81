#include "tools/cli/bare_chips.h"

#include <algorithm>

#include "base/status.h"
#include "driver_shim/open_driver.h"

namespace berth::cli {

absl::StatusOr<BareChips> BareChips::Open(std::span<const std::string> specs, size_t count,
                                          uint32_t threads) {
  BareChips bare;
  for (const std::string& spec : specs) {
    BERTH_ASSIGN_OR_RETURN(bare.drivers.emplace_back(),
                           OpenDriver(spec, {.host_threads = threads}));
    Driver& driver = *bare.drivers.back();
    const size_t own = std::min(specs.size() > 1 ? 1 : count, driver.inventory().chips.size());
    for (uint32_t index = 0; index < own; ++index)
      bare.chips.push_back({absl::StrCat(driver.name(), " chip ", index), &driver, index});
  }
  if (bare.chips.size() == count) return bare;
  return Invalid("the calbin is for ", count, count == 1 ? " chip" : " chips",
                 ". Give one --driver that has as many, or one for each.");
}

}  // namespace berth::cli
