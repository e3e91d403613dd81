#ifndef BERTH_EXECUTOR_CHIP_H_
#define BERTH_EXECUTOR_CHIP_H_

#include <cstdint>
#include <string>

#include "driver_shim/driver.h"

namespace berth {

// A chip of an open driver.
struct Chip {
  const berth_chip_info& info() const { return driver->inventory().chips[index]; }

  std::string id;  // "sim0-1"
  Driver* driver = nullptr;
  uint32_t index = 0;  // In the driver.
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_CHIP_H_
