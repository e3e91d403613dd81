#include "driver_shim/gpu/system.h"

#include <dlfcn.h>

#include <algorithm>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/utf8.h"
#include "driver_shim/abi.h"

namespace berth::gpu {

Settings::Settings(const berth_open_args& args) {
  for (const berth_option& option : std::span(args.options, args.option_count))
    left_[option.key] = option.value;
  if (!BERTH_HAS_MEMBER(berth_open_args, &args, wanted_device_count)) return;
  for (const berth_device_info* device : std::span(args.wanted_devices, args.wanted_device_count))
    wanted_devices_.push_back(CopyIn(*device));
}

std::string Settings::Text(const std::string& key, const std::string& fallback) {
  known_.push_back(key);
  const auto entry = left_.extract(key);
  return entry ? entry.mapped() : fallback;
}

size_t Settings::Choice(const std::string& key, const std::vector<std::string>& choices) {
  const std::string value = Text(key, choices[0]);
  const auto found = std::ranges::find(choices, value);
  if (found != choices.end()) return found - choices.begin();
  status_.Update(Invalid(Quoted(key + "=" + value), ": expected ", absl::StrJoin(choices, " or ")));
  return 0;
}

absl::Status Settings::Check() const {
  if (left_.empty()) return status_;
  return Invalid("there is no option ", Quoted(left_.begin()->first), ". The options are ",
                 absl::StrJoin(known_, ", "), ".");
}

absl::StatusOr<Library> Library::Open(const std::string& path, std::string_view provider) {
  Library library;
  library.handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library.handle_ != nullptr) return library;
  return Error(absl::StatusCode::kUnavailable, Printable(dlerror()), ". It comes with ", provider,
               ".");
}

void* Library::Symbol(const char* name) {
  void* symbol = dlsym(handle_, name);
  if (symbol == nullptr)
    status_.Update(
        Error(absl::StatusCode::kUnavailable, "the system's library is too old: it lacks ", name));
  return symbol;
}

std::string HardwareIdOf(std::span<const uint8_t, 16> uuid) {
  return "gpu-" + absl::BytesToHexString(std::string(uuid.begin(), uuid.end()));
}

void SetBusAddress(std::string_view address, berth_device_info& info) {
  const std::string lower = absl::AsciiStrToLower(address);
  SetText(info.bus_address, lower);
  if (!(std::ifstream("/sys/bus/pci/devices/" + lower + "/numa_node") >> info.numa_node))
    info.numa_node = -1;
}

}  // namespace berth::gpu
