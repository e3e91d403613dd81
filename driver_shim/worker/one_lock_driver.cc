// For tests: the simulator as a simple third-party driver would be, with one lock for an
// allocation and a health query.

#include <mutex>

#include "driver_shim/plugin.h"

namespace {

const berth_driver_api& Simulator() {
  static const berth_driver_api* api =
      berth::LoadPlugin(berth::FindPlugin({.plugin = "sim"}).value()).value();
  return *api;
}

std::mutex the_lock;

}  // namespace

const berth_driver_api* berth_get_driver_api() {
  static berth_driver_api api = Simulator();
  api.allocate = [](auto... arguments) {
    const std::lock_guard lock(the_lock);
    return Simulator().allocate(arguments...);
  };
  api.query_health = [](auto... arguments) {
    const std::lock_guard lock(the_lock);
    return Simulator().query_health(arguments...);
  };
  return &api;
}
