#include "runtime/control/states.h"

#include <array>

namespace berth {

std::string_view NameOf(ModelState state) {
  constexpr std::array<std::string_view, 10> kNames = {
      "VALIDATING", "CONFIGURING", "WARMING",   "READY",  "RECOVERING",
      "DRAINING",   "UNLOADING",   "SUSPENDED", "FAILED", "STANDBY"};
  return kNames[static_cast<size_t>(state)];
}

std::string_view NameOf(ChipState state) {
  constexpr std::array<std::string_view, 6> kNames = {"HEALTHY",    "CORDONED", "DRAINED",
                                                      "RECOVERING", "FAILED",   "ABSENT"};
  return kNames[static_cast<size_t>(state)];
}

}  // namespace berth
