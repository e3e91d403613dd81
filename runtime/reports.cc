#include "runtime/reports.h"

namespace berth {

std::string_view NameOf(ModelState state) {
  constexpr std::array<std::string_view, 9> kNames = {"VALIDATING", "CONFIGURING", "WARMING",
                                                      "READY",      "RECOVERING",  "DRAINING",
                                                      "UNLOADING",  "SUSPENDED",   "FAILED"};
  return kNames[static_cast<size_t>(state)];
}

std::string_view NameOf(ChipState state) {
  constexpr std::array<std::string_view, 5> kNames = {"HEALTHY", "CORDONED", "DRAINED",
                                                      "RECOVERING", "FAILED"};
  return kNames[static_cast<size_t>(state)];
}

}  // namespace berth
