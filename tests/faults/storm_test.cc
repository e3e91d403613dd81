#include "tests/faults/storm.h"

#include "base/testing.h"
#include "runtime/testing.h"

namespace berth {
namespace {

TEST(StormTest, NoClientLosesAToken) { RunFaultStorm(/*seed=*/1, /*faults=*/60); }

TEST(StormTest, NorWhenTheSimulatorsOwnSeedChoosesTheFaults) {
  const auto runtime = Must(Runtime::Create(TestOptions("sim:fault_period=25,fault_seed=3")));
  ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath()}));
  for (uint32_t seed = 0; seed < 15; ++seed) {
    EXPECT_EQ(Must(Collect(runtime->Generate("a", SeededRequest(seed)))),
              Undisturbed(TinyPath(), seed));
  }
  EXPECT_GT(runtime->Health()[0].resets, 0U);
}

}  // namespace
}  // namespace berth
