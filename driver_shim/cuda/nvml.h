// What NVML, NVIDIA's management library, knows of the cards. It works without CUDA, and so also
// where a broken card keeps CUDA from starting.

#ifndef BERTH_DRIVER_SHIM_CUDA_NVML_H_
#define BERTH_DRIVER_SHIM_CUDA_NVML_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "abi/berth_driver.h"
#include "absl/status/status.h"

namespace berth::cuda {

// One card. Not thread-safe.
class Monitor {
 public:
  // Null if NVML is not there, or does not know the card. One that has left the bus is known.
  static std::unique_ptr<Monitor> Watch(const std::string& library, const berth_device_info& card);
  virtual ~Monitor() = default;

  virtual bool is_off_the_bus() const = 0;
  // Whether it is one instance of a card that is divided with MIG.
  virtual bool is_mig_instance() const = 0;
  virtual std::optional<uint64_t> FreeBytes() const = 0;

  // Fills in the sensors, the note and the advice. The error is a fault of the card, and is
  // repeated from then on.
  virtual absl::Status Examine(berth_chip_health& health) = 0;
};

// If a card does not answer, the UUIDs of those that do.
std::optional<std::vector<std::string>> SurvivingCards(const std::string& library);

// How NVIDIA's libraries name the card with that hardware id: "GPU-8f6a02b1-...".
std::string UuidOf(const berth_device_info& card, bool is_mig_instance);

}  // namespace berth::cuda

#endif  // BERTH_DRIVER_SHIM_CUDA_NVML_H_
