#include <array>

#include "base/bytes.h"
#include "base/testing.h"
#include "compiler/graph/rewriter.h"

namespace berth {
namespace {

using testing::ElementsAre;

std::vector<float> ValuesOf(GraphBuilder& builder, Value value) {
  const std::string bytes = Must(builder.Evaluate(value));
  const auto values = ViewAs<float>(AsBytes(bytes));
  return {values.begin(), values.end()};
}

TEST(GraphTest, PrintsWhatIsNeededAndNothingElse) {
  GraphBuilder builder;
  builder.graph().name = "main";
  const Value x = builder.Input("x", BERTH_TYPE_F32, {2, 1, 3});
  builder.Softmax(x, 0);
  builder.SetLayer("line\nbreak");
  builder.Output("y", builder.Add(x, builder.Stored({Slice::Matrix("w", 8, 3).Rows(2, 4)})));
  EXPECT_EQ(Print(Must(std::move(builder).Finish())),
            "program main\n"
            "  %0: f32[2,1,3] = input \"x\"\n"
            "  %1: f32[4,3] = constant w[2:6]\n"
            "  %2: f32[2,4,3] = elementwise a=%0 b=%1 function=add  # line\\x0abreak\n"
            "  output \"y\" = %2\n");
}

TEST(GraphBuilderTest, TheFirstMistakeIsKeptAndNamed) {
  const auto mistake = [](const std::function<void(GraphBuilder&, Value)>& make) {
    GraphBuilder builder;
    const Value x = builder.Input("x", BERTH_TYPE_F32, {2, 3});
    make(builder, x);
    EXPECT_FALSE(builder.Reshape(x, {7}));
    return std::move(builder).Finish();
  };
  using B = GraphBuilder;
  EXPECT_THAT(mistake([](B& b, Value x) { b.Add(x, b.Transpose(x, {1, 0})); }),
              FailsWith("do not broadcast"));
  EXPECT_THAT(mistake([](B& b, Value x) { b.Narrow(x, 1, 2, 2); }), FailsWith("no slice"));
  EXPECT_THAT(mistake([](B& b, Value x) { b.View(x, {4}, {2}); }), FailsWith("copy"));
  EXPECT_THAT(mistake([](B& b, Value x) { b.Softmax(x, 2); }), FailsWith("no axis 2"));
  EXPECT_THAT(mistake([](B& b, Value x) { b.Broadcast(x, Shape(9, 1)); }), FailsWith("rank 9"));
  EXPECT_THAT(mistake([](B& b, Value x) { b.Op(BERTH_OP_MATMUL, {x, x}); }), FailsWith("weight"));
  EXPECT_THAT(mistake([](B& b, Value x) { b.Op(BERTH_OP_CONCAT, {x, x}, {{"eps", 1.0}}); }),
              FailsWith("no attribute eps"));
  EXPECT_THAT(mistake([](B& b, Value x) { b.Fold(x); }), FailsWith("not known until"));
}

TEST(GraphBuilderTest, FoldsWithTheReferenceKernels) {
  GraphBuilder b;
  const Value x = b.Reals({2, 2}, std::array{1.0F, 2.0F, 3.0F, 4.0F});
  EXPECT_THAT(ValuesOf(b, b.Op(BERTH_OP_MATMUL, {x, b.Transpose(x, {1, 0})})),
              ElementsAre(7, 10, 15, 22));
  EXPECT_THAT(ValuesOf(b, b.Join(std::array{x, b.Reduce(BERTH_REDUCTION_SUM, x, 1)}, 1)),
              ElementsAre(1, 2, 3, 3, 4, 7));
  EXPECT_THAT(ValuesOf(b, b.Take(x, b.Scalar(-1, BERTH_TYPE_I32), 1)), ElementsAre(2, 4));
}

TEST(GraphBuilderTest, ALargeConstantIsReadOnlyWhenNeededAndADeepChainTakesLinearTime) {
  GraphBuilder builder;
  int reads = 0;
  Value x = builder.Lazy(BERTH_TYPE_F32, {4096}, {.name = "large", .read = [&] {
                                                    ++reads;
                                                    return std::string(4096 * sizeof(float), '\0');
                                                  }});
  builder.Fold(builder.Add(x, x));
  EXPECT_EQ(reads, 0);
  for (int i = 0; i < 60; ++i) x = builder.Add(x, x);
  EXPECT_EQ(ValuesOf(builder, x), std::vector<float>(4096));
  EXPECT_LE(reads, 64);
}

TEST(RewriterTest, ReplacesAResultForAllOfItsReadersAndRefusesAnotherShape) {
  GraphBuilder builder;
  const Value x = builder.Input("x", BERTH_TYPE_F32, {2, 3});
  const Value same = builder.Apply(BERTH_FUNCTION_IDENTITY, x);
  builder.Output("y", builder.Add(same, same));
  const Graph graph = Must(std::move(builder).Finish());
  const Graph shorter = Must(Rewriter::Run(graph, [](Rewriter& rewriter, const Node& node) {
    if (!node.applies(BERTH_FUNCTION_IDENTITY)) return Value{};
    EXPECT_EQ(rewriter.uses(node.result()), 2);
    return node.input(1);
  }));
  ASSERT_EQ(shorter.nodes.size(), 1U);
  EXPECT_EQ(shorter.nodes[0].input(2), shorter.inputs[0].value);
  EXPECT_THAT(
      Rewriter::Run(graph, [](Rewriter& rewriter, const Node&) { return rewriter.Scalar(1); }),
      FailsWith("replaced f32[2,3] with f32[]"));
}

}  // namespace
}  // namespace berth
