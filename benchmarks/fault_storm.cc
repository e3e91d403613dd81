// The long form of tests/faults/storm_test.cc. BERTH_SEED chooses another run.

#include <cstdint>

#include "absl/strings/numbers.h"
#include "base/host.h"
#include "gtest/gtest.h"
#include "tests/faults/storm.h"

namespace berth {
namespace {

TEST(FaultStorm, TenThousandFaults) {
  uint32_t seed = 0;
  ASSERT_TRUE(absl::SimpleAtoi(EnvironmentVariable("BERTH_SEED").value_or("2"), &seed));
  RunFaultStorm(seed, /*faults=*/10000);
}

}  // namespace
}  // namespace berth
