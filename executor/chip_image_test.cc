#include "executor/chip_image.h"

#include <future>
#include <thread>

#include "base/testing.h"
#include "compiler/tiny_model.h"
#include "driver_shim/open_driver.h"

namespace berth {
namespace {

TEST(ChipImageTest, ACancelledLoadEndsAndLeavesNothingOnTheChip) {
  const auto calbin = TinyCalbin();
  // At this pace the weights take seconds.
  const auto driver = Must(OpenDriver("sim:threads=1,pace=200000"));
  const Chip chip = {"sim0-0", driver.get(), 0};
  const Footprint footprint = Must(Footprint::Measure(*calbin, 0, chip, 2, 1));
  std::stop_source stop;
  auto load = std::async(std::launch::async, [&] {
    return ChipImage::Load(*calbin, 0, chip, footprint, 2, stop.get_token()).status();
  });
  while (Must(driver->MemoryStatistics(0)).used_bytes == 0) std::this_thread::yield();
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(load.get()));
  EXPECT_EQ(Must(driver->MemoryStatistics(0)).used_bytes, 0U);
}

}  // namespace
}  // namespace berth
