#include "driver_shim/open_driver.h"

#include "base/status.h"
#include "base/utf8.h"
#include "driver_shim/plugin.h"
#include "driver_shim/worker/proxy.h"

namespace berth {

absl::StatusOr<const berth_driver_api*> ResolveDriver(DriverSpec& spec,
                                                      std::chrono::milliseconds worker_patience) {
  BERTH_ASSIGN_OR_RETURN(const std::filesystem::path plugin, FindPlugin(spec));
  if (!spec.isolate.value_or(spec.plugin != "sim")) return LoadPlugin(plugin);
  BERTH_ASSIGN_OR_RETURN(const std::filesystem::path program, FindDriverFile("berth-worker"));
  spec.options.emplace(worker::kProgramOption, program);
  spec.options.emplace(worker::kPluginOption, plugin);
  spec.options.emplace(worker::kPatienceOption, absl::StrCat(worker_patience.count()));
  return &worker::ProxyApi();
}

absl::StatusOr<std::unique_ptr<Driver>> OpenDriver(std::string_view spec,
                                                   const DriverSettings& settings) {
  BERTH_ASSIGN_OR_RETURN(DriverSpec parsed, DriverSpec::Parse(spec));
  const std::string context = "cannot open the driver " + Quoted(parsed.plugin);
  BERTH_ASSIGN_OR_RETURN(const berth_driver_api* api,
                         Annotate(ResolveDriver(parsed, settings.worker_patience), context));
  return Annotate(Driver::Open(*api, parsed, settings.host_threads), context);
}

}  // namespace berth
