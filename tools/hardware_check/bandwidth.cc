// berth-bandwidth SPEC SIZE: prints the bytes that a GPU driver's first chip reads and writes in a
// second, when its API copies SIZE of its memory. Its status is 3 if the driver is unavailable.

#include <iostream>

#include "absl/cleanup/cleanup.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "driver_shim/abi.h"
#include "driver_shim/gpu/copy_rate.h"
#include "driver_shim/plugin.h"

namespace berth {
namespace {

absl::StatusOr<double> Measure(std::string_view text, std::string_view size) {
  BERTH_ASSIGN_OR_RETURN(const uint64_t bytes, ParseBytes(size));
  BERTH_ASSIGN_OR_RETURN(const DriverSpec spec, DriverSpec::Parse(text));
  BERTH_ASSIGN_OR_RETURN(const std::filesystem::path plugin, FindPlugin(spec));
  BERTH_ASSIGN_OR_RETURN(const berth_driver_api* api, LoadPlugin(plugin));
  std::vector<berth_option> options;
  for (const auto& [key, value] : spec.options) options.push_back({key.c_str(), value.c_str()});
  const auto args =
      Sized<berth_open_args>({.options = options.data(),
                              .option_count = static_cast<uint32_t>(options.size()),
                              .on_completion = [](void*, const berth_completion*) {}});
  berth_error error = {};
  berth_driver* driver = nullptr;
  if (const berth_status status = api->open(&args, &driver, &error))
    return FromAbi(status, GetText(error.message));
  const absl::Cleanup close = [&] { api->close(driver); };
  const auto* extension = static_cast<const gpu::CopyRateExtension*>(
      FindExtension(*api, driver, gpu::CopyRateExtension::kName));
  if (extension == nullptr) return Invalid("it is not one of Berth's GPU drivers");
  double rate = 0;
  if (const berth_status status = extension->measure(driver, 0, bytes, &rate, &error))
    return absl::InternalError(FromAbi(status, GetText(error.message)).message());
  return rate;
}

}  // namespace
}  // namespace berth

// NOLINTNEXTLINE(bugprone-exception-escape): only a lack of memory throws.
int main(int argc, char** argv) {
  const absl::StatusOr<double> rate = argc == 3
                                          ? berth::Measure(argv[1], argv[2])
                                          : berth::Invalid("usage: berth-bandwidth SPEC SIZE");
  if (rate.ok()) {
    std::cout << *rate << "\n";
    return 0;
  }
  std::cerr << rate.status().message() << "\n";
  return absl::IsUnavailable(rate.status()) ? 3 : 1;
}
