// The passes that every model goes through.

#include <array>
#include <functional>

#include "base/testing.h"
#include "compiler/graph/builder.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/testing.h"
#include "kernels/relative_error.h"

namespace berth {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class TestBuilder : public GraphBuilder {
 public:
  Value X(Shape shape) {
    return Input(absl::StrCat("x", count_++), BERTH_TYPE_F32, std::move(shape));
  }
  Value W(Shape shape) {
    const std::vector<float> values = ValuesNamed(absl::StrCat("w", count_++), SizeOf(shape));
    return Reals(std::move(shape), values);
  }
  Value Ids(Shape shape) { return Input("ids", BERTH_TYPE_I32, std::move(shape)); }

 private:
  int count_ = 0;
};

Graph GraphOf(const std::function<Value(TestBuilder&)>& build, uint32_t type = BERTH_TYPE_F32) {
  TestBuilder builder;
  builder.Output("y", build(builder));
  return Must(Quantize(Must(std::move(builder).Finish()), type));
}

TEST(QuantizeTest, AConvolutionGetsTheNearestTypeThatItHas) {
  const auto convolve = [](TestBuilder& b) {
    return b.Op(BERTH_OP_CONVOLUTION, {b.X({1, 2, 2, 3}), b.W({4, 3})});
  };
  EXPECT_THAT(Print(GraphOf(convolve, BERTH_TYPE_Q8_0)), HasSubstr("bf16[4,3]"));
  EXPECT_THAT(Print(GraphOf(convolve, BERTH_TYPE_F16)), HasSubstr("f32[4,3]"));
}

TEST(LowerTest, ChainedViewsAreOneCopyOrNone) {
  const Graph turned = GraphOf([](TestBuilder& b) {
    return b.StridedSlice(b.Transpose(b.X({2, 3}), {1, 0}), {2, 0}, {-2, 1}, {2, 2});
  });
  EXPECT_EQ(OpsOf(Must(Lower(turned))), "copy");
  const std::vector<float> x = ValuesNamed("x0", 6);
  EXPECT_THAT(RunOnReference(turned), ElementsAre(x[2], x[5], x[0], x[3]));

  const Graph rows = GraphOf([](TestBuilder& b) {
    const Value back = b.Transpose(b.Transpose(b.X({2, 3}), {1, 0}), {1, 0});
    return b.Apply(BERTH_FUNCTION_IDENTITY, b.Narrow(back, 0, 1, 1));
  });
  EXPECT_EQ(OpsOf(Must(Lower(rows))), "elementwise");
  EXPECT_THAT(RunOnReference(rows), ElementsAre(x[3], x[4], x[5]));
}

TEST(LowerTest, ConstantsAreFoldedAndThenCopiedWhereAnOpNeedsARegion) {
  const Graph graph = GraphOf([](TestBuilder& b) {
    const Value sum = b.Add(b.Reals({1, 2}, std::array{1.0F, 2.0F}), b.Scalar(3));
    return b.Op(BERTH_OP_CONCAT, {sum, b.X({1, 1})});
  });
  EXPECT_EQ(OpsOf(Must(Lower(graph))), "copy concat");
  EXPECT_THAT(RunOnReference(graph), ElementsAre(4, 5, ValuesNamed("x0", 1)[0]));
}

TEST(LowerTest, AnOutputMayBeAnInputAConstantAPartOrAnotherOutput) {
  TestBuilder b;
  const Value x = b.X({2});
  const Value twice = b.Add(x, x);
  for (const Value value :
       {x, b.Scalar(7), twice, b.Reshape(twice, {1, 2}), b.Narrow(twice, 0, 1, 1)})
    b.Output("y", value);
  const std::vector<float> v = ValuesNamed("x0", 2);
  EXPECT_THAT(RunOnReference(Must(std::move(b).Finish())),
              ElementsAre(v[0], v[1], 7, 2 * v[0], 2 * v[1], 2 * v[0], 2 * v[1], 2 * v[1]));
}

TEST(DecomposeTest, EachDecompositionGivesWhatItsOpDoesInGeneralOps) {
  using List = std::vector<int64_t>;
  const std::vector<std::function<Value(TestBuilder&)>> cases = {
      [](TestBuilder& b) { return b.Op(BERTH_OP_EMBED, {b.Ids({8}), b.W({3, 4}), b.X({8, 4})}); },
      [](TestBuilder& b) { return b.Emit(BERTH_OP_EMBED, {{}, b.W({3, 4})}, {}, {6, 4}); },
      [](TestBuilder& b) { return b.Op(BERTH_OP_GATHER, {b.Ids({8}), b.X({3, 4})}); },
      [](TestBuilder& b) {
        return b.Op(BERTH_OP_RMS_NORM, {b.X({2, 3, 5}), b.W({5})}, {{"epsilon", 0.1}});
      },
      [](TestBuilder& b) {
        return b.Op(BERTH_OP_LAYER_NORM, {b.X({3, 5}), b.W({5}), b.W({5})}, {{"epsilon", 0.1}});
      },
      [](TestBuilder& b) {
        return b.Op(BERTH_OP_MATMUL, {b.X({2, 3, 5}), b.W({4, 5}), b.W({4}), b.X({6, 4})},
                    {{"activation", double{BERTH_ACTIVATION_GELU_ERF}}});
      },
      [](TestBuilder& b) {
        return b.Op(BERTH_OP_GATED_MATMUL, {b.X({3, 5}), b.W({4, 5}), b.W({4}), b.W({4, 5})},
                    {{"activation", double{BERTH_ACTIVATION_SILU}}});
      },
      [](TestBuilder& b) {
        return b.Emit(BERTH_OP_ATTENTION, {b.X({12, 10, 3}), b.Ids({3, 4})}, {{"scale", 0.7}},
                      {12, 2, 3, 3});
      },
      [](TestBuilder& b) {
        return b.Op(BERTH_OP_DENSE_ATTENTION,
                    {b.X({3, 2, 2, 5}), b.X({3, 4, 2, 5}), b.X({3, 4, 2, 6}), b.X({2, 1, 4}),
                     b.Ids({3, 4})},
                    {{"scale", 0.7}});
      },
      [](TestBuilder& b) {
        return b.Op(BERTH_OP_POOL, {b.X({12, 5}), b.Ids({3, 4})}, {{"unit", 1.0}});
      },
      [](TestBuilder& b) {
        return b.Op(BERTH_OP_POOL, {b.X({12, 5}), b.Ids({3, 4})}, {{"first", 1.0}});
      },
      [](TestBuilder& b) { return b.Op(BERTH_OP_CONCAT, {b.X({3, 2}), b.X({3, 4})}); },
      [](TestBuilder& b) { return b.Op(BERTH_OP_MIX, {b.X({3, 2, 4}), b.X({3, 2}), b.X({3, 4})}); },
      [](TestBuilder& b) { return b.Softmax(b.X({2, 3, 4}), 1); },
      [](TestBuilder& b) { return b.Softmax(b.X({2, 3}), 1, /*takes_log=*/true); },
      [](TestBuilder& b) {
        return b.Op(BERTH_OP_CONVOLUTION,
                    {b.X({2, 7, 6, 3}), b.W({4, 18}), b.W({4}), b.X({2, 4, 4, 4})},
                    {{"window", List{3, 2}},
                     {"strides", List{2, 1}},
                     {"dilations", List{1, 2}},
                     {"pads", List{1, -1, 1, 1}},
                     {"function", double{BERTH_FUNCTION_LEAKY_RELU}},
                     {"alpha", 0.1}});
      },
      [](TestBuilder& b) {
        return b.Op(BERTH_OP_CONVOLUTION, {b.X({1, 4, 4, 4}), b.W({6, 8})},
                    {{"window", List{2, 2}}, {"groups", 2.0}});
      }};
  std::set<uint32_t> fused = {BERTH_OP_SOFTMAX, BERTH_OP_CONVOLUTION, BERTH_OP_DENSE_ATTENTION};
  for (uint32_t op = 1; op <= BERTH_LAST_ORIGINAL_OP; ++op) fused.insert(op);
  const DriverTarget target = DriverWithout(fused);
  // As ids, some are outside the table. As a mask, the last lane is empty.
  const IntegerInputs ids = {{"ids", {0, 2, -1, 1, 3, 0, 0, 1}}};
  for (const auto& build : cases) {
    const Graph graph = GraphOf(build);
    SCOPED_TRACE(Print(graph));
    const Graph general = Must(Decompose(graph, target, /*has_fallback=*/false));
    EXPECT_OK(FallBack(Must(Lower(general)), target, nullptr));
    EXPECT_LT(RelativeError(RunOnReference(general, ids), RunOnReference(graph, ids), false), 1e-5);
  }
}

Graph Network(uint32_t type = BERTH_TYPE_F32) {
  return GraphOf(
      [](TestBuilder& b) {
        b.SetLayer("first");
        const Value x = b.Op(BERTH_OP_LAYER_NORM, {b.X({3, 4}), b.W({4})});
        b.SetLayer("second");
        const Value y = b.Op(BERTH_OP_GATED_MATMUL, {x, b.W({4, 4}), {}, b.W({4, 4})});
        return b.Op(BERTH_OP_MATMUL, {y, b.W({4, 4}), {}, x});
      },
      type);
}

TEST(DecomposeTest, AnOpStaysWholeUnlessTheTargetGainsFromItsParts) {
  const DriverTarget target =
      DriverWithout({BERTH_OP_LAYER_NORM, BERTH_OP_GATED_MATMUL, BERTH_OP_ELEMENTWISE});
  EXPECT_EQ(OpsOf(Must(Decompose(Network(), target, false))), "layer_norm gated_matmul matmul");
  EXPECT_EQ(OpsOf(Must(Decompose(Network(), target, true))),
            "layer_norm matmul matmul elementwise matmul");
  EXPECT_THAT(
      OpsOf(Must(Decompose(Network(BERTH_TYPE_Q8_0), DriverWithout({BERTH_OP_MATMUL}), true))),
      Not(HasSubstr("batch_matmul")));
}

TEST(FallBackTest, WhatTheTargetLacksRunsOnChipOneWithTheSameResult) {
  const DriverTarget everything = DriverWithout({});
  const Graph graph =
      Must(FallBack(Network(), DriverWithout({BERTH_OP_GATED_MATMUL}), &everything));
  EXPECT_EQ(OpsOf(graph, 0), "layer_norm matmul");
  EXPECT_EQ(OpsOf(graph, 1), "gated_matmul");
  EXPECT_EQ(RunOnReference(graph), RunOnReference(Network()));
}

TEST(FallBackTest, NothingFallsBackUnaskedAndEveryLackingOpIsNamed) {
  const DriverTarget target = DriverWithout({BERTH_OP_LAYER_NORM, BERTH_OP_GATED_MATMUL});
  EXPECT_THAT(std::string(FallBack(Network(), target, nullptr).status().message()),
              AllOf(HasSubstr("lacks layer_norm, in \"first\""),
                    HasSubstr("lacks gated_matmul, in \"second\""), HasSubstr("Give --fallback")));
  EXPECT_THAT(FallBack(Network(), target, &target), FailsWith("neither"));
}

}  // namespace
}  // namespace berth
