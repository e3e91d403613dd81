#ifndef BERTH_SIMULATOR_DEFECTS_H_
#define BERTH_SIMULATOR_DEFECTS_H_

#include <cstdint>
#include <optional>
#include <string_view>

namespace berth::sim {

// What is wrong with one chip's hardware. Unlike a Fault, a defect outlasts every reset.
// docs/drivers.md says what each does.
struct Defects {
  static constexpr int kThrottleFactor = 8;
  static constexpr std::string_view kNames = "stuck-bit, bad-link, throttle and repair";

  // Returns false if `kind` is none of kNames. A bit gets stuck a little past `first_free`.
  bool Change(std::string_view kind, uint64_t first_free) {
    if (kind == "stuck-bit") {
      stuck_address = first_free + 4099;
    } else if (kind == "bad-link") {
      has_bad_link = true;
    } else if (kind == "throttle") {
      is_throttled = true;
    } else if (kind == "repair") {
      *this = {};
    } else {
      return false;
    }
    return true;
  }

  std::optional<uint64_t> stuck_address;  // Bit 6 of this byte is always set.
  bool has_bad_link = false;              // What it sends to other chips arrives damaged.
  bool is_throttled = false;
};

}  // namespace berth::sim

#endif  // BERTH_SIMULATOR_DEFECTS_H_
