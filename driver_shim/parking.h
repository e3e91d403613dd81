// An extension of the worker proxy, with which Berth lets go of cards that are out of service.
//
// Tools such as `nvidia-smi -r` refuse a card that any process has open.

#ifndef BERTH_DRIVER_SHIM_PARKING_H_
#define BERTH_DRIVER_SHIM_PARKING_H_

#include <cstddef>
#include <cstdint>

#include "abi/berth_driver.h"

namespace berth {

struct ParkingExtension {
  static constexpr const char* kName = "berth.parking";

  size_t struct_size;
  // Says whether the chip is out of service, and is called again and again. A worker whose chips
  // all are, and which has no object, is stopped. The next call that needs it starts another.
  void (*set_idle)(berth_driver* driver, uint32_t chip, bool is_idle);
};

}  // namespace berth

#endif  // BERTH_DRIVER_SHIM_PARKING_H_
