#include "compiler/emit/memory_plan.h"

#include <array>

#include "base/testing.h"
#include "compiler/graph/builder.h"

namespace berth {
namespace {

constexpr int64_t kElements = 64;
constexpr uint64_t kBytes = kElements * sizeof(float);

// A chain of so many nodes, of which node i runs at `place(i)`.
Graph Chain(uint32_t length, Place (*place)(uint32_t)) {
  GraphBuilder builder;
  Value x = builder.Input("x", BERTH_TYPE_F32, {kElements});
  for (uint32_t i = 0; i < length; ++i) {
    builder.SetPlace(place(i));
    x = builder.Apply(BERTH_FUNCTION_ABS, x);
  }
  builder.Output("y", x);
  return Must(std::move(builder).Finish());
}

TEST(MemoryPlanTest, AChainOfAnyLengthNeedsTwoBuffers) {
  const MemoryPlan plan = PlanMemory(Chain(20, [](uint32_t) { return Place{}; }), false);
  EXPECT_EQ(plan.workspace_bytes.at(0), 2 * kBytes);
  EXPECT_EQ(plan.output_bytes, kBytes);
}

TEST(MemoryPlanTest, ValuesCrossInMailboxesWhichAHelperHoldsForLonger) {
  const Graph graph = Chain(21, [](uint32_t i) { return Place{i, i % 2}; });
  EXPECT_EQ(PlanMemory(graph, false).crossings.size(), 20U);
  EXPECT_EQ(PlanMemory(graph, false).output_bytes, (1 + 2) * kBytes);
  EXPECT_EQ(PlanMemory(graph, true).output_bytes, (1 + 4) * kBytes);
}

TEST(MemoryPlanTest, ThePartsOfAJoinAreComputedInPlace) {
  GraphBuilder builder;
  const Value x = builder.Input("x", BERTH_TYPE_F32, {1, kElements});
  builder.Output("y", builder.Join(std::array{builder.Add(x, x), builder.Multiply(x, x)}, 1));
  const Graph graph = Must(std::move(builder).Finish());
  const MemoryPlan plan = PlanMemory(graph, false);
  EXPECT_TRUE(plan.workspace_bytes.empty());
  EXPECT_EQ(plan.locations[graph.nodes[1].result().index].offset, kBytes);
}

}  // namespace
}  // namespace berth
