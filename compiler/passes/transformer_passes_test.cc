// What each pass for transformers leaves in the graph, and that the results stay the same.

#include <algorithm>

#include "base/testing.h"
#include "compiler/families/families.h"
#include "compiler/families/layers.h"
#include "compiler/graph/sublayers.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/testing.h"
#include "kernels/relative_error.h"

namespace berth {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;

constexpr uint32_t kRows = 6;

Model ModelOf(std::string_view family, int layers) {
  return Must(DescribeModel(Must(
      Json::Parse(absl::StrCat(R"({"model_type": ")", family, R"(", "num_hidden_layers": )", layers,
                               R"(, "vocab_size": 11, "hidden_size": 12, "intermediate_size": 10,
          "num_attention_heads": 6, "num_key_value_heads": 2, "num_experts": 5,
          "num_experts_per_tok": 2, "moe_intermediate_size": 7, "tie_word_embeddings": true})"),
                  "config"))));
}

Graph Prefill(const Model& model) { return Must(BuildProgram(model, {1, kRows, 16})); }
Graph Hoisted(std::string_view family, int layers) {
  return Must(HoistPicks(Must(FuseResiduals(Prefill(ModelOf(family, layers))))));
}

std::vector<float> LogitsOf(Graph graph, uint32_t parts = 1) {
  graph = Must(ExpandFeedForward(Must(ExpandAttention(std::move(graph))), parts));
  return RunOnReference(std::move(graph), {{"tokens", {3, 1, 4, 1, 5, 9}},
                                           {"positions", {0, 1, 2, 3, 4, 5}},
                                           {"row_count", {kRows}},
                                           {"picks", {kRows - 2}},
                                           {"pick_count", {1}}});
}

// Against the graph as the family built it.
double ErrorOf(const Graph& graph, std::string_view family, int layers, uint32_t parts = 1) {
  return RelativeError(LogitsOf(graph, parts), LogitsOf(Prefill(ModelOf(family, layers))), false);
}

size_t Count(const Graph& graph, uint32_t op) {
  return std::ranges::count(graph.nodes, op, &Node::op);
}

TEST(FuseResidualsTest, NoAdditionIsLeftInATransformer) {
  const Graph built = Prefill(ModelOf("llama", 1));
  EXPECT_EQ(OpsOf(built),
            "embed rms_norm self_attention elementwise rms_norm feed_forward elementwise rms_norm "
            "gather matmul");
  const Graph fused = Must(FuseResiduals(built));
  EXPECT_EQ(OpsOf(fused),
            "embed rms_norm self_attention rms_norm feed_forward rms_norm gather matmul");
  EXPECT_LT(ErrorOf(fused, "llama", 1), 1e-5);
}

TEST(FuseResidualsTest, AResultThatIsReadAgainIsLeftAlone) {
  GraphBuilder builder;
  const Value x = builder.Input("x", BERTH_TYPE_F32, {2, 3});
  const Value product =
      builder.Op(BERTH_OP_MATMUL, {x, builder.Stored({Slice::Matrix("w", 3, 3)})});
  builder.Output("sum", builder.Add(product, x));
  builder.Output("product", product);
  EXPECT_EQ(OpsOf(Must(FuseResiduals(Must(std::move(builder).Finish())))), "matmul elementwise");
}

TEST(HoistPicksTest, OnlyThePickedRowsGoOnFromTheLastAttention) {
  const Graph graph = Hoisted("llama", 2);
  EXPECT_THAT(OpsOf(graph),
              EndsWith("gather self_attention rms_norm feed_forward rms_norm matmul"));
  std::vector<int64_t> rows;
  for (const Node& node : graph.nodes) {
    if (node.op == kFeedForward) rows.push_back(graph[node.result()].shape[0]);
  }
  EXPECT_THAT(rows, ElementsAre(kRows, 1));
  EXPECT_LT(ErrorOf(graph, "llama", 2), 1e-5);
}

TEST(ShardTest, ThePartsAddUpToTheWholeWithMoreChipsThanGroupsOfKeysToo) {
  for (const char* family : {"llama", "gpt2", "qwen3_moe"}) {
    for (const uint32_t chips : {2, 5}) {
      const Graph graph = Must(Shard(Hoisted(family, 2), chips, /*by_expert=*/false));
      EXPECT_EQ(Count(graph, kAllReduce), 4 * chips);
      EXPECT_EQ(Count(graph, BERTH_OP_MATMUL), 1U) << "only chip 0 has the head";
      EXPECT_LT(ErrorOf(Must(FuseAllReduces(graph)), family, 2), 1e-4) << family << chips;
    }
  }
}

TEST(ShardTest, EveryChipJoinsAnAllReduceThatNoNormFollows) {
  Model model = ModelOf("llama", 1);
  model.hidden_states = [](Layers& layers) {
    const FeedForward network = {.up = {Slice::Matrix("up", 10, 12)},
                                 .down = {Slice::Matrix("down", 12, 10)},
                                 .activation = BERTH_ACTIVATION_RELU};
    return layers.Run(network, layers.EmbedTokens());
  };
  const Graph graph = Must(Shard(Prefill(model), 2, /*by_expert=*/false));
  EXPECT_EQ(Count(graph, kAllReduce), 2U);
}

TEST(ShardTest, ByExpertEachChipHasSomeWhole) {
  const Graph graph = Must(Shard(Hoisted("qwen3_moe", 1), 2, /*by_expert=*/true));
  std::vector<Shape> stacks;
  for (const Node& node : graph.nodes) {
    if (node.op == kExperts) stacks.push_back(graph[node.input(kUpWeight)].shape);
  }
  EXPECT_THAT(stacks, ElementsAre(Shape{2, 7, 12}, Shape{3, 7, 12}));
  EXPECT_LT(ErrorOf(Must(FuseAllReduces(graph)), "qwen3_moe", 1), 1e-4);
}

TEST(ShardTest, WhatCannotBeSplitIsNamed) {
  EXPECT_THAT(Shard(Hoisted("llama", 1), 7, false), FailsWith("6 attention heads"));
  EXPECT_THAT(Shard(Hoisted("llama", 1), 2, true), FailsWith("without experts"));
  EXPECT_THAT(Shard(Hoisted("qwen3_moe", 1), 6, true), FailsWith("5 experts"));
}

TEST(FuseAllReducesTest, EachTakesTheNormThatFollowsItIfThereIsOne) {
  const Graph graph = Must(FuseAllReduces(Must(Shard(Hoisted("llama", 1), 2, false))));
  EXPECT_EQ(OpsOf(graph, 1),
            "embed rms_norm gather self_attention all_reduce_norm feed_forward all_reduce_norm");
  const Graph unfused = Must(FuseAllReduces(Must(Shard(Prefill(ModelOf("llama", 1)), 2, false))));
  EXPECT_EQ(Count(unfused, kAllReduce), 0U);
  EXPECT_LT(ErrorOf(unfused, "llama", 1), 1e-5);
}

TEST(ExchangeSumsTest, ASumOfEnoughRowsBecomesTwoExchanges) {
  const Graph sharded = Must(Shard(Hoisted("qwen3_moe", 2), 3, /*by_expert=*/true));
  const Graph graph = Must(ExchangeSums(sharded, 3, kRows));
  // The last layer has only the picked row.
  EXPECT_EQ(Count(graph, kAllReduce), 2 * 3U);
  EXPECT_EQ(Count(graph, BERTH_OP_ALL_TO_ALL), 2 * 2 * 3U);
  EXPECT_LT(ErrorOf(Must(FuseAllReduces(graph)), "qwen3_moe", 2), 1e-5);
}

TEST(SplitSequenceTest, TheLogitsAreThoseOfOneChipWhetherOrNotTheRowsAreSplit) {
  const Model model = ModelOf("llama", 2);
  const auto split = [&](uint32_t rows, uint32_t chips) {
    const Graph share = Must(HoistPicks(Must(BuildProgram(model, {1, rows, 16}))));
    return SplitSequence(Must(ExpandAttention(share)), chips, rows < kRows);
  };
  const std::vector<float> alone = LogitsOf(Must(HoistPicks(Prefill(model))));
  EXPECT_EQ(LogitsOf(Must(split(kRows / 2, 2))), alone);
  EXPECT_EQ(LogitsOf(Must(split(kRows, 2))), alone);
  EXPECT_EQ(LogitsOf(Must(split(1, 6))), alone);
  EXPECT_THAT(split(kRows / 3, 3), FailsWith("6 attention heads in 2 groups"));
}

TEST(SplitIntoStagesTest, TheLastStageHasTheHeadAndFewerLayers) {
  const Graph graph = Must(SplitIntoStages(Hoisted("llama", 4), 3));
  std::vector<uint32_t> stages;
  for (const Node& node : graph.nodes) {
    if (node.op == kSelfAttention || node.op == BERTH_OP_MATMUL) stages.push_back(node.place.chip);
  }
  EXPECT_THAT(stages, ElementsAre(0, 0, 1, 2, 2));
  EXPECT_EQ(LogitsOf(graph), LogitsOf(Hoisted("llama", 4)));
  EXPECT_THAT(SplitIntoStages(Hoisted("llama", 2), 3), FailsWith("2 layers"));
}

TEST(ExpandAttentionTest, ProjectionsOfOneTypeAreOneMatmulAndRotationsAreLookedUpOnce) {
  const Graph graph = Must(ExpandAttention(Hoisted("llama", 2)));
  EXPECT_THAT(OpsOf(graph), HasSubstr("rms_norm embed matmul store_kv paged_attention matmul"));
  EXPECT_EQ(Count(graph, BERTH_OP_EMBED), 2U);
  Model mixed = ModelOf("llama", 1);
  mixed.kept_types["layers.0.self_attn.v_proj.weight"] = BERTH_TYPE_F32;
  const Graph apart = Must(ExpandAttention(Prefill(mixed)));
  EXPECT_THAT(OpsOf(apart), HasSubstr("matmul matmul concat store_kv"));
  EXPECT_EQ(ErrorOf(apart, "llama", 1), 0);
}

TEST(ExpandFeedForwardTest, ThePartsOfADenseNetworkAddUpToIt) {
  const Graph graph = Hoisted("gpt2", 1);
  EXPECT_EQ(Count(Must(ExpandFeedForward(graph, 3)), BERTH_OP_MATMUL), 2 * 3 + 1U);
  EXPECT_LT(ErrorOf(graph, "gpt2", 1, /*parts=*/3), 1e-5);
  EXPECT_THAT(OpsOf(Must(ExpandFeedForward(Hoisted("qwen3_moe", 1), 1))),
              HasSubstr("matmul route expert_gated_matmul expert_matmul mix"));
}

TEST(ShareWithHelperTest, EveryShareGivesTheSameLogits) {
  for (const char* family : {"llama", "gpt2"}) {
    for (uint32_t share = 1; share <= 4; ++share) {
      const Graph graph =
          Must(ShareWithHelper(Must(ExpandAttention(Hoisted(family, 3))), 4, share));
      // Two halves of two layers. The last layer has one row, and gets no help.
      EXPECT_EQ(
          std::ranges::count(graph.nodes, 1U, [](const Node& node) { return node.place.chip; }),
          4 * share);
      EXPECT_LT(ErrorOf(graph, family, 3, /*parts=*/4), 1e-4);
    }
  }
  EXPECT_THAT(ShareWithHelper(Hoisted("qwen3_moe", 2), 4, 1), FailsWith("dense"));
  EXPECT_THAT(ShareWithHelper(Hoisted("llama", 1), 4, 1), FailsWith("no other"));
}

TEST(QuantizeTest, TheHeadAndATiedEmbeddingKeepEightBitsAndTheRouterAll) {
  Model model = ModelOf("qwen3_moe", 1);
  model.head = model.embedding;
  const Graph expanded = Must(ExpandFeedForward(Must(ExpandAttention(Prefill(model))), 1));
  const std::string text = Print(Must(Quantize(expanded, BERTH_TYPE_Q4_0)));
  EXPECT_THAT(text, HasSubstr("q8[11,12] = constant embed_tokens.weight"));
  EXPECT_THAT(text, testing::Not(HasSubstr("q4[11,12]")));
  EXPECT_THAT(text, HasSubstr("f32[5,12] = constant layers.0.mlp.gate.weight"));
  EXPECT_THAT(text, HasSubstr("q4[5,7,12]"));
  EXPECT_THAT(text, HasSubstr("f16[64,2,2] = kv"));
}

}  // namespace
}  // namespace berth
