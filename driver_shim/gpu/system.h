// What every GPU driver does to find its hardware.

#ifndef BERTH_DRIVER_SHIM_GPU_SYSTEM_H_
#define BERTH_DRIVER_SHIM_GPU_SYSTEM_H_

#include <map>
#include <span>
#include <string>
#include <vector>

#include "abi/berth_driver.h"
#include "absl/status/statusor.h"

namespace berth::gpu {

// The options of a driver's spec. It remembers what was asked for, so that the rest can be refused.
class Settings {
 public:
  explicit Settings(const berth_open_args& args);

  std::string Text(const std::string& key, const std::string& fallback);
  // The index of its value among `choices`. The first is the default.
  size_t Choice(const std::string& key, const std::vector<std::string>& choices);
  bool Flag(const std::string& key) { return Choice(key, {"false", "true"}) == 1; }

  // See berth_open_args::wanted_devices.
  const std::vector<berth_device_info>& wanted_devices() const { return wanted_devices_; }

  // A wrong value, or a key that nobody has asked for.
  absl::Status Check() const;

 private:
  std::map<std::string, std::string> left_;
  std::vector<std::string> known_;
  std::vector<berth_device_info> wanted_devices_;
  absl::Status status_;
};

// A library of the system's, which stays loaded. Without it the driver is unavailable, not broken.
class Library {
 public:
  // `provider` says where one gets it.
  static absl::StatusOr<Library> Open(const std::string& path, std::string_view provider);

  // status() tells if any was missing.
  template <typename Pointer>
  void Find(const char* name, Pointer& pointer) {
    pointer = reinterpret_cast<Pointer>(Symbol(name));
  }
  const absl::Status& status() const { return status_; }

 private:
  void* Symbol(const char* name);

  void* handle_ = nullptr;
  absl::Status status_;
};

// "gpu-" and the UUID, which is the same through every API: so one process owns a card.
std::string HardwareIdOf(std::span<const uint8_t, 16> uuid);

// Sets the address, such as 0000:3b:00.0, and the NUMA node that the system has for it.
void SetBusAddress(std::string_view address, berth_device_info& info);

}  // namespace berth::gpu

#endif  // BERTH_DRIVER_SHIM_GPU_SYSTEM_H_
