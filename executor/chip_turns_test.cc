#include "executor/chip_turns.h"

#include <algorithm>
#include <array>
#include <deque>

#include "gtest/gtest.h"

namespace berth {
namespace {

using std::chrono::milliseconds;

TEST(ChipTurnsTest, ModelsGetEqualTimeHoweverLongTheirJobsAndWhoeverCameFirst) {
  ChipTurns turns;
  struct Model {
    ChipTurns::Client client;
    Duration job;
    Duration total{};
  };
  std::array<Model, 3> models = {{{{turns, {"a"}}, milliseconds(300)},
                                  {{turns, {"a", "b"}}, milliseconds(20)},
                                  {{turns, {"a"}}, milliseconds(1)}}};
  Time now;
  ASSERT_TRUE(models[0].client.AwaitTurn(now, {}));
  models[0].client.Charge(now += std::chrono::seconds(1));

  std::deque<Model*> chip;
  for (const Time end = now + std::chrono::seconds(60); now < end; chip.pop_front()) {
    for (Model& model : models) {
      if (std::ranges::count(chip, &model) == 0 && model.client.AwaitTurn(now, {}))
        chip.push_back(&model);
    }
    ASSERT_FALSE(chip.empty());
    chip.front()->total += chip.front()->job;
    chip.front()->client.Charge(now += chip.front()->job);
  }
  for (const Model& model : models) {
    EXPECT_NEAR(std::chrono::duration<double>(model.total).count(), 20, 1);
  }
}

TEST(ChipTurnsTest, OnlyABusyModelOnTheSameChipHoldsAnotherBack) {
  ChipTurns turns;
  ChipTurns::Client greedy(turns, {"a"});
  ChipTurns::Client neighbour(turns, {"a"});
  ChipTurns::Client elsewhere(turns, {"b"});
  for (ChipTurns::Client* client : {&greedy, &neighbour, &elsewhere})
    ASSERT_TRUE(client->AwaitTurn({}, {}));
  const Time now = Time() + milliseconds(100);
  greedy.Charge(now);
  EXPECT_FALSE(greedy.AwaitTurn(now, {}));
  neighbour.Rest();
  EXPECT_TRUE(greedy.AwaitTurn(now, {}));
}

}  // namespace
}  // namespace berth
