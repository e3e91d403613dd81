// Placement and the reset policy, with no device and no clock.

#include "base/testing.h"
#include "runtime/placement.h"
#include "runtime/reset_policy.h"

namespace berth {
namespace {

using std::chrono::minutes;
using testing::ElementsAre;

// Two boards of two chips, each board one reset domain. The model takes 40 of each 100.
PlacementProblem TwoBoards() {
  return {.model = "new",
          .chips = {{"a0", "a", 100}, {"a1", "a", 100}, {"b0", "b", 100}, {"b1", "b", 100}},
          .are_linked = [](size_t left, size_t right) { return left / 2 == right / 2; },
          .measure = [](size_t, size_t) { return uint64_t{40}; },
          .allowed = {0, 1, 2, 3}};
}

TEST(PlacementTest, FitComesFirstAndThenTheFewestSharedDomains) {
  PlacementProblem problem = TwoBoards();
  problem.chips[0].holdings = {{"x", 1}, {"y", 1}};
  problem.chips[2].holdings = {{"z", 10}};
  EXPECT_THAT(Must(Place(problem)), ElementsAre(3));
  problem.chips[3].unavailable = "cordoned";
  EXPECT_THAT(Must(Place(problem)), ElementsAre(2));
  problem.chips[2].holdings = {{"z", 61}};
  EXPECT_THAT(Must(Place(problem)), ElementsAre(1));
  problem.previous = {0};
  EXPECT_THAT(Must(Place(problem)), ElementsAre(0));
}

TEST(PlacementTest, SeveralChipsMustBeLinked) {
  PlacementProblem problem = TwoBoards();
  problem.chip_count = 2;
  problem.chips[1].holdings = {{"x", 70}};
  EXPECT_THAT(Must(Place(problem)), ElementsAre(2, 3));
  problem.chips[3].unavailable = "drained";
  EXPECT_THAT(Place(problem),
              FailsWith("on a1: it needs 40 B and 30 B is free (\"x\" holds 70 B)"));
  problem.pinned = {0, 2};
  EXPECT_THAT(Place(problem), FailsWith("2 linked chips"));
}

TEST(ResetLadderTest, ClimbsPastLevelsThatTheChipLacksAndThenGivesUp) {
  const berth_chip_info chip = {.reset_groups = {0, BERTH_NO_GROUP, 0, BERTH_NO_GROUP}};
  ResetLadder ladder;
  std::vector<uint32_t> levels;
  while (const std::optional<uint32_t> level = ladder.Climb(chip)) levels.push_back(*level);
  EXPECT_THAT(levels, ElementsAre(0, 2, 2, 2, 2, 2));
}

TEST(ResetLadderTest, ASmallerResetDoesNotMeetALargerDemand) {
  ResetLadder ladder;
  ladder.Demand(BERTH_RESET_DOMAIN);
  ladder.Satisfy(BERTH_RESET_CONFIGURATION);
  EXPECT_TRUE(ladder.demanded());
  ladder.Satisfy(BERTH_RESET_WORKER);
  EXPECT_FALSE(ladder.demanded());
}

TEST(ResetBudgetTest, EachDomainsRecoveriesExpireWithTheWindow) {
  ResetBudget budget(2, minutes(10));
  const ResetBudget::Time start;
  EXPECT_TRUE(budget.Spend("a", start));
  EXPECT_TRUE(budget.Spend("a", start + minutes(5)));
  EXPECT_FALSE(budget.Spend("a", start + minutes(9)));
  EXPECT_TRUE(budget.Spend("b", start + minutes(9)));
  EXPECT_TRUE(budget.Spend("a", start + minutes(10)));
  EXPECT_EQ(budget.Left("a", start + minutes(11)), 0U);
}

}  // namespace
}  // namespace berth
