#include "executor/expert_policy.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace berth {
namespace {

using testing::ElementsAre;

void Use(ExpertPolicy& policy, uint32_t expert) {
  if (!policy.SlotOf(expert)) policy.Fill(policy.Evict().value(), expert);
  policy.Hold(expert);
  policy.Release();
}

TEST(ExpertPolicy, ForgetsTheLeastRecentlyUsedButNeverAPinnedOne) {
  ExpertPolicy policy(3, {0, 1, 2, 3});
  policy.Repin(std::vector<uint64_t>{9, 1, 1, 1}, 4);
  for (const uint32_t expert : {0, 1, 2, 1, 3}) Use(policy, expert);
  EXPECT_TRUE(policy.SlotOf(0) && policy.SlotOf(1) && policy.SlotOf(3));
  EXPECT_FALSE(policy.SlotOf(2));
}

TEST(ExpertPolicy, KeepsTheSlotsOfARunningJob) {
  ExpertPolicy policy(1, {0, 1});
  policy.Fill(policy.Evict().value(), 0);
  EXPECT_FALSE(policy.Evict());
  policy.Release();
  EXPECT_EQ(policy.Evict(), 0);
}

TEST(ExpertPolicy, APinGivesWayOnlyToAClearLead) {
  ExpertPolicy policy(2, {0, 1});
  policy.Repin(std::vector<uint64_t>{100, 0}, 4);
  policy.Repin(std::vector<uint64_t>{100, 125}, 4);
  EXPECT_THAT(policy.pinned(), ElementsAre(0));
  policy.Repin(std::vector<uint64_t>{100, 126}, 4);
  EXPECT_THAT(policy.pinned(), ElementsAre(1));
}

}  // namespace
}  // namespace berth
