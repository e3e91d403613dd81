#include "runtime/control/wanted.h"

namespace berth {

ModelSpec ModelSpec::Settings() const {
  ModelSpec settings = *this;
  settings.revision = 1;
  settings.loaded_unix_ms = 0;
  settings.history.clear();
  return settings;
}

ModelSpec ModelSpec::ForFollower(uint32_t index) const {
  ModelSpec follower = Settings();
  const size_t count = own_pins().size();
  const std::span pins = std::span(pinned_chips).subspan(index * count, count);
  follower.pinned_chips.assign(pins.begin(), pins.end());
  follower.replicas = 1;
  follower.replica = index;
  return follower;
}

}  // namespace berth
