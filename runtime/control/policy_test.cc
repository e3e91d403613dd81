// Placement and the reset policy, with no device and no clock.

#include "base/testing.h"
#include "runtime/control/placement.h"
#include "runtime/control/replica.h"
#include "runtime/control/reset_policy.h"

namespace berth::control {
namespace {

using std::chrono::minutes;
using testing::ElementsAre;

// Two boards of two linked chips, each board one reset domain.
const Topology& TwoBoards() {
  const auto chip = [](const char* id, int32_t board) {
    return ChipFacts{.id = id,
                     .device = std::string(id, 1),
                     .link_group = board,
                     .reset_groups = {BERTH_NO_GROUP, BERTH_NO_GROUP, board, BERTH_NO_GROUP}};
  };
  static const auto* const kTopology =
      new Topology({chip("a0", 0), chip("a1", 0), chip("b0", 1), chip("b1", 1)});
  return *kTopology;
}

// The model takes 40 of each chip's 100.
PlacementProblem EmptyNode() {
  return {.model = "new",
          .needs_links = true,
          .chips = {{100}, {100}, {100}, {100}},
          .measure = [](size_t, ChipIndex) { return uint64_t{40}; },
          .describe_holders = [](std::optional<ChipIndex>) { return "its holders"; },
          .allowed = {0, 1, 2, 3}};
}

TEST(PlacementTest, FitComesFirstAndThenTheFewestSharedDomains) {
  PlacementProblem problem = EmptyNode();
  problem.chips = {{98, 2}, {100, 2}, {90, 1}, {100, 1}};
  EXPECT_THAT(Must(Place(TwoBoards(), problem)), ElementsAre(3));
  problem.chips[3].unavailable = "cordoned";
  EXPECT_THAT(Must(Place(TwoBoards(), problem)), ElementsAre(2));
  problem.chips[2].free_bytes = 39;
  EXPECT_THAT(Must(Place(TwoBoards(), problem)), ElementsAre(1));
  problem.previous = {0};
  EXPECT_THAT(Must(Place(TwoBoards(), problem)), ElementsAre(0));
}

TEST(PlacementTest, SeveralChipsMustBeLinked) {
  PlacementProblem problem = EmptyNode();
  problem.chip_count = 2;
  problem.chips[1].free_bytes = 30;
  EXPECT_THAT(Must(Place(TwoBoards(), problem)), ElementsAre(2, 3));
  problem.chips[3].unavailable = "drained";
  EXPECT_THAT(Place(TwoBoards(), problem),
              FailsWith("on a1: it needs 40 B and 30 B is free (its holders)"));
  problem.pinned = {0, 2};
  EXPECT_THAT(Place(TwoBoards(), problem), FailsWith("2 linked chips"));
}

TEST(TopologyTest, ThePublishedDomainIsTheReachOfTheWidestReset) {
  const Topology topology({{.id = "a-0", .device = "a", .reset_groups = {0, 0, 0, 0}},
                           {.id = "a-1", .device = "a", .reset_groups = {1, 1, 1, 0}}});
  EXPECT_THAT(topology.Reach(1, BERTH_RESET_DOMAIN), ElementsAre(1));
  EXPECT_THAT(topology.Domain(1), ElementsAre(0, 1));
  EXPECT_EQ(topology.DomainName(1), "a");
}

// Or a chip without a witness would be reset a second time for one fault.
TEST(ReplicaTest, AResetSettlesADisputeOverWrongNumbersButNotOverWhatCausedIt) {
  using enum Replica::Dispute;
  for (const auto& [before, after] : {std::pair{kWrongNumbers, kNone}, {kChipFault, kChipFault}}) {
    Replica replica(ReplicaId{}, /*is_helper=*/false, /*memory=*/nullptr);
    replica.SetDispute(before);
    replica.NoteReset({0});
    EXPECT_EQ(replica.dispute(), after);
  }
}

TEST(ResetLadderTest, ClimbsPastLevelsThatTheChipLacksAndThenGivesUp) {
  const ChipFacts chip = {.reset_groups = {0, BERTH_NO_GROUP, 0, BERTH_NO_GROUP}};
  ResetLadder ladder;
  std::vector<uint32_t> levels;
  while (const std::optional<uint32_t> level = ladder.Next(chip)) {
    levels.push_back(*level);
    ladder.Climb(*level);
  }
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
  const Instant start;
  budget.Spend("a", start);
  budget.Spend("a", start + minutes(5));
  EXPECT_EQ(budget.Left("a", start + minutes(9)), 0U);
  EXPECT_EQ(budget.Left("b", start + minutes(9)), 2U);
  EXPECT_EQ(budget.Left("a", start + minutes(10)), 1U);
  budget.Spend("a", start + minutes(10));
  EXPECT_EQ(budget.Left("a", start + minutes(11)), 0U);
}

}  // namespace
}  // namespace berth::control
