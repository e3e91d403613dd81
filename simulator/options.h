#ifndef BERTH_SIMULATOR_OPTIONS_H_
#define BERTH_SIMULATOR_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "abi/berth_driver.h"
#include "absl/status/statusor.h"
#include "simulator/cost_model.h"

namespace berth::sim {

// What a driver spec can say. docs/drivers.md lists the keys.
struct Options {
  static absl::StatusOr<Options> Parse(const berth_open_args& args);

  uint32_t chip_count() const { return boards * chips_per_board; }

  uint32_t boards = 1;
  uint32_t chips_per_board = 2;
  uint64_t memory_bytes = 0;  // Of each chip.
  bool resets_whole_board = false;
  bool links_boards = false;
  std::string serial;  // Makes the boards count as hardware that one process owns.
  uint32_t threads = 0;
  // If not 0, one job in this many meets a fault that the seed chooses.
  uint32_t fault_period = 0;
  uint32_t fault_seed = 0;
  Profile profile;
  // If not 0, a job completes no sooner than this many times its modelled time allows.
  uint32_t pace = 0;
  // How long a reset takes, whatever the pace. Parse() sets it if the spec does not.
  std::optional<uint32_t> reset_ms;
  // If not 0, the op whose results are finite but wrong, by `skew_percent`.
  uint32_t skewed_op = 0;
  uint32_t skew_percent = 50;
  std::optional<uint64_t> stuck_address;  // Of the first chip: see Defects.
  std::set<uint32_t> lacking_ops;         // Those that its chips refuse.
};

}  // namespace berth::sim

#endif  // BERTH_SIMULATOR_OPTIONS_H_
