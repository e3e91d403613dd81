#ifndef BERTH_EXECUTOR_WEIGHT_CACHE_H_
#define BERTH_EXECUTOR_WEIGHT_CACHE_H_

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "calbin/calbin.h"
#include "executor/chip.h"
#include "executor/footprint.h"

namespace berth {

// A folder of parameters in their drivers' own layouts, which a load maps and need not copy. It is
// only a cache: whatever goes wrong with it, the load copies from the calbin instead.
//
// A file is one logical chip's parameters one after the other, and then a hash of them and of the
// file's name. That hash is checked at every use. Threads and processes may share the folder,
// since files only come by rename and go by unlink.
struct WeightCache {
  // The chip's parameters in one allocation, in order and with the footprint's sizes. They are
  // packed from the calbin first if their file is absent or damaged. Null if the cache does not
  // apply. The errors are those of the calbin and the driver.
  absl::StatusOr<DriverObject<berth_memory>> Map(const Calbin& calbin, int logical_chip,
                                                 const Chip& chip, const Footprint& footprint,
                                                 const std::stop_token& cancellation,
                                                 std::atomic<uint64_t>* copied_bytes) const;

  std::filesystem::path folder;  // Empty keeps nothing.
  // For all files. Those that were used longest ago make room.
  uint64_t budget_bytes = 0;
  // Smaller parameters are copied in no time.
  uint64_t least_bytes = uint64_t{16} << 20;
  // Digests can be forged, so owners share no file.
  std::string owner;
  // Hears of a file that was damaged, or could not be written.
  std::function<void(const absl::Status&)> on_trouble = [](const absl::Status&) {};
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_WEIGHT_CACHE_H_
