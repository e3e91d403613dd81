// How long work would take on hardware that is not here. docs/scheduling.md has the model.

#ifndef BERTH_SIMULATOR_COST_MODEL_H_
#define BERTH_SIMULATOR_COST_MODEL_H_

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/regions.h"

namespace berth::sim {

using Seconds = std::chrono::duration<double>;

// One chip. The members are the keys of a profile's file.
struct Profile {
  // A key that the file lacks keeps its default, and an unknown one is refused.
  static absl::StatusOr<Profile> Read(const std::filesystem::path& path);

  // In one direction between the host and the chip.
  Seconds TransferTime(uint64_t bytes) const;
  // For weights, whose pieces follow each other so closely that no latency shows.
  Seconds WriteTime(uint64_t bytes) const;
  Seconds LinkTime(uint64_t bytes) const;
  // For the rows and lengths that `regions` holds now. A collective's links are apart.
  Seconds ComputeTime(const Command& command, const Regions& regions,
                      const PageCounts& kv_page_counts) const;

  std::string name = "default";
  double memory_gib = 24;  // For `berth plan`. A simulated chip has what its spec says.
  double tops = 200;
  double memory_gb_per_s = 137;
  double command_overhead_us = 1;
  double host_link_gb_per_s = 7.88;  // PCIe 4.0 x4.
  double host_link_latency_us = 5;
  double chip_link_gb_per_s = 25;
  double chip_link_latency_us = 2;
};

// What one of `chips` chips sends for a collective: its live rows or a piece, to each of the
// others.
uint64_t LinkBytes(const Command& collective, const Regions& regions, size_t chips);

}  // namespace berth::sim

#endif  // BERTH_SIMULATOR_COST_MODEL_H_
