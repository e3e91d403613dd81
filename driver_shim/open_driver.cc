#include "driver_shim/open_driver.h"

#include "base/status.h"
#include "base/utf8.h"
#include "driver_shim/plugin.h"
#include "driver_shim/worker/proxy.h"

namespace berth {
namespace {

absl::StatusOr<std::unique_ptr<Driver>> Open(DriverSpec spec, const DriverSettings& settings) {
  BERTH_ASSIGN_OR_RETURN(const std::filesystem::path plugin, FindPlugin(spec));
  if (!spec.isolate.value_or(spec.plugin != "sim")) {
    BERTH_ASSIGN_OR_RETURN(const berth_driver_api* api, LoadPlugin(plugin));
    return Driver::Open(*api, spec, settings.host_threads);
  }
  BERTH_ASSIGN_OR_RETURN(const std::filesystem::path program, FindDriverFile("berth-worker"));
  spec.options.emplace(worker::kProgramOption, program);
  spec.options.emplace(worker::kPluginOption, plugin);
  spec.options.emplace(worker::kPatienceOption, absl::StrCat(settings.worker_patience.count()));
  return Driver::Open(worker::ProxyApi(), spec, settings.host_threads);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Driver>> OpenDriver(std::string_view spec,
                                                   const DriverSettings& settings) {
  BERTH_ASSIGN_OR_RETURN(const DriverSpec parsed, DriverSpec::Parse(spec));
  return Annotate(Open(parsed, settings), "cannot open the driver " + Quoted(parsed.plugin));
}

}  // namespace berth
