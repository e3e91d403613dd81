#ifndef BERTH_TOOLS_CLI_BARE_CHIPS_H_
#define BERTH_TOOLS_CLI_BARE_CHIPS_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "executor/chip.h"

namespace berth::cli {

// Chips for a command that drives them itself, with no runtime.
struct BareChips {
  // The first `count` chips of one driver, or else the first chip of each.
  static absl::StatusOr<BareChips> Open(std::span<const std::string> specs, size_t count,
                                        uint32_t threads = 0);

  std::vector<std::unique_ptr<Driver>> drivers;
  std::vector<Chip> chips;
};

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_BARE_CHIPS_H_
