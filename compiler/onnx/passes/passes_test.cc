#include "compiler/onnx/passes/passes.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "absl/strings/str_join.h"
#include "base/testing.h"
#include "compiler/graph/builder.h"
#include "kernels/relative_error.h"

namespace berth::onnx_import {
namespace {

using Pass = absl::StatusOr<Graph> (*)(Graph);

std::vector<float> Random(int64_t count, size_t seed) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return values;
}

// The graph's first output on the reference kernels, for seeded inputs.
std::vector<float> OutputOf(Graph graph) {
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    ValueInfo& input = graph.values[graph.inputs[i].value.index];
    const std::vector<float> values = Random(SizeOf(input.shape), i);
    const std::string bytes(reinterpret_cast<const char*>(values.data()), 4 * values.size());
    input.constant =
        std::make_shared<Constant>(Constant{.read = [bytes] { return std::string(bytes); }});
  }
  const Value output = graph.outputs[0].value;
  const std::string bytes = Must(GraphBuilder(std::move(graph)).Evaluate(output));
  const std::span values = ViewAs<float>(AsBytes(bytes));
  return {values.begin(), values.end()};
}

class Network : public GraphBuilder {
 public:
  Value In(Shape shape) { return Input("x", BERTH_TYPE_F32, std::move(shape)); }
  Value Weights(const Shape& shape) { return Reals(shape, Random(SizeOf(shape), 100 + seed_++)); }
  Value Plus(Value x, double number) { return Add(x, Scalar(number)); }
  Value Relu(Value x) { return Apply(BERTH_FUNCTION_RELU, x); }
  Value Mean(Value x, int64_t axis) { return Reduce(BERTH_REDUCTION_MEAN, x, axis); }
  Value Linear(Value x) { return Op(BERTH_OP_MATMUL, {x, Weights({4, shape(x).back()})}); }
  Value Convolve(Value x) { return Op(BERTH_OP_CONVOLUTION, {x, Weights({4, shape(x).back()})}); }
  Value ConvolveChannelsFirst(Value x) {
    return Transpose(Convolve(Transpose(x, {0, 2, 3, 1})), {0, 3, 1, 2});
  }

  // The ops that are left, but for reshapes. It expects that the pass has not changed `result`.
  std::string After(Pass pass, Value result) {
    Output("y", result);
    const Graph before = Must(FoldConstants(Must(GraphBuilder(*this).Finish())));
    const Graph after = Must(FoldConstants(Must(pass(before))));
    EXPECT_EQ(after[after.outputs[0].value].shape, shape(result));
    EXPECT_LT(RelativeError(OutputOf(after), OutputOf(before), false), 1e-5) << Print(after);
    graph().outputs.clear();
    std::vector<std::string_view> names;
    for (const Node& node : after.nodes) {
      if (node.op == BERTH_OP_ELEMENTWISE) {
        names.emplace_back(berth_find_function(node.integer("function"))->name);
      } else if (node.op != kReshape) {
        names.push_back(OpName(node.op));
      }
    }
    return absl::StrJoin(names, " ");
  }

 private:
  size_t seed_ = 0;
};

TEST(FoldConstants, LeavesOnlyTheNodesThatReadData) {
  Network net;
  const Value table = net.Relu(net.Transpose(net.Weights({3, 2}), {1, 0}));
  net.Output("y", net.Add(net.In({2, 3}), table));
  const Graph before = Must(std::move(net).Finish());
  const Graph after = Must(FoldConstants(before));
  EXPECT_EQ(after.nodes.size(), 1);
  EXPECT_EQ(OutputOf(after), OutputOf(before));
}

TEST(RecognizeActivations, FindsGeluInAnyOrderOfItsFactors) {
  Network net;
  const Value x = net.In({5, 4});
  const auto gate = [&](Value argument) {
    return net.Plus(net.Apply(BERTH_FUNCTION_ERF, argument), 1);
  };
  const Value divided = gate(net.Divide(x, net.Scalar(std::numbers::sqrt2)));
  const Value multiplied = gate(net.Times(x, 1 / std::numbers::sqrt2));
  for (const Value gelu :
       {net.Times(net.Multiply(x, divided), 0.5), net.Multiply(net.Times(x, 0.5), multiplied),
        net.Multiply(x, net.Times(divided, 0.5))})
    EXPECT_EQ(net.After(RecognizeActivations, gelu), "gelu_erf");
  EXPECT_EQ(
      net.After(RecognizeActivations, net.Times(net.Multiply(x, gate(net.Times(x, 0.7))), 0.5)),
      "multiply erf add multiply multiply");
}

TEST(RecognizeActivations, FindsTanhGeluSiluAndHardSwish) {
  Network net;
  const Value x = net.In({5, 4});
  const Value cubic = net.Add(x, net.Times(net.Multiply(net.Multiply(x, x), x), 0.044715));
  const Value gate = net.Plus(net.Apply(BERTH_FUNCTION_TANH, net.Times(cubic, 0.7978846)), 1);
  EXPECT_EQ(net.After(RecognizeActivations, net.Multiply(net.Times(x, 0.5), gate)), "gelu_tanh");
  const Value sigmoid = net.Apply(BERTH_FUNCTION_SIGMOID, x);
  EXPECT_EQ(net.After(RecognizeActivations, net.Multiply(sigmoid, x)), "silu");
  EXPECT_EQ(net.After(RecognizeActivations, net.Multiply(sigmoid, net.In({5, 4}))),
            "sigmoid multiply");
  const auto swish = [&](double slope) {
    return net.Multiply(x, net.ApplyWith(BERTH_FUNCTION_HARD_SIGMOID, x, slope, 0.5));
  };
  EXPECT_EQ(net.After(RecognizeActivations, swish(1.0 / 6)), "hard_swish");
  EXPECT_EQ(net.After(RecognizeActivations, swish(0.2)), "hard_sigmoid multiply");
}

TEST(RecognizeNorms, FindsThoseAlongTheLastAxis) {
  Network net;
  const Value x = net.In({3, 4, 4});
  const auto root = [&](Value y, int64_t axis) {
    return net.Apply(BERTH_FUNCTION_SQRT, net.Plus(net.Mean(net.Multiply(y, y), axis), 1e-2));
  };
  const auto normal = [&](int64_t axis) {
    const Value centred = net.Subtract(x, net.Mean(x, axis));
    return net.Divide(centred, root(centred, axis));
  };
  EXPECT_EQ(net.After(RecognizeNorms, normal(2)), "layer_norm");
  EXPECT_EQ(net.After(RecognizeNorms, net.Multiply(x, net.Divide(net.Scalar(1), root(x, 2)))),
            "rms_norm");
  EXPECT_THAT(net.After(RecognizeNorms, normal(1)), testing::Not(testing::HasSubstr("norm")));
}

class Attention : public testing::Test {
 protected:
  // Two lanes of three heads, with five tokens.
  Value Heads(const Shape& order) {
    const Value heads = net_.Times(net_.Transpose(net_.In({2, 5, 3, 4}), order), 0.8);
    return net_.Reshape(heads, {6, net_.shape(heads)[2], net_.shape(heads)[3]});
  }
  Value Scores() {
    return net_.Reshape(net_.Op(BERTH_OP_BATCH_MATMUL, {Heads({0, 2, 1, 3}), Heads({0, 2, 3, 1})}),
                        {2, 3, 5, 5});
  }
  std::string Attend(Value weights) {
    const Value values =
        net_.Reshape(net_.Transpose(net_.In({2, 5, 3, 4}), {0, 2, 1, 3}), {6, 5, 4});
    const Value result = net_.Op(BERTH_OP_BATCH_MATMUL, {net_.Reshape(weights, {6, 5, 5}), values});
    return net_.After(
        [](Graph graph) { return CancelTransposes(Must(RecognizeAttention(std::move(graph)))); },
        net_.Transpose(net_.Reshape(result, {2, 3, 5, 4}), {0, 2, 1, 3}));
  }

  Network net_;
};

TEST_F(Attention, TakesOverScalesAndABias) {
  const Value scores = net_.Add(net_.In({2, 1, 1, 5}), net_.Divide(Scores(), net_.Scalar(2)));
  EXPECT_EQ(Attend(net_.Softmax(scores, 3)), "dense_attention");
}

TEST_F(Attention, TakesOverAGuardAgainstNans) {
  const Value weights = net_.Softmax(Scores(), 3);
  const Value is_nan =
      net_.Apply(BERTH_FUNCTION_BIT_XOR, net_.Apply(BERTH_FUNCTION_EQUAL, weights, weights),
                 net_.Scalar(1, BERTH_TYPE_I32));
  EXPECT_EQ(Attend(net_.Apply(BERTH_FUNCTION_SELECT, is_nan, net_.Scalar(0), weights)),
            "dense_attention");
}

TEST_F(Attention, LeavesASoftmaxAlongAnotherAxis) {
  EXPECT_THAT(Attend(net_.Softmax(Scores(), 2)), testing::HasSubstr("softmax"));
}

TEST(CancelTransposes, KeepsChannelsLastBetweenConvolutions) {
  Network net;
  const Value first = net.Relu(net.ConvolveChannelsFirst(net.In({2, 3, 5, 6})));
  const Value scaled = net.Multiply(net.ConvolveChannelsFirst(first), net.Weights({4, 1, 1}));
  const Value joined = net.Join(std::array{net.Narrow(first, 1, 1, 2), scaled}, 1);
  const Value pooled = net.Reduce(BERTH_REDUCTION_MEAN, net.ConvolveChannelsFirst(joined), 2, 2);
  EXPECT_EQ(net.After(CancelTransposes, pooled),
            "transpose convolution relu convolution multiply slice join convolution reduce");
}

TEST(CancelTransposes, SeesThroughReshapes) {
  Network net;
  const Value patches = net.Reshape(net.Transpose(net.In({2, 3, 5, 4}), {0, 3, 1, 2}), {2, 4, 15});
  EXPECT_EQ(net.After(CancelTransposes, net.Transpose(patches, {0, 2, 1})), "");
}

TEST(CancelTransposes, ChangesNoResultOfRandomChains) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    Network net;
    Value x = net.In({2, 3, 1, 4});
    for (int step = 0; step < 8; ++step) {
      Shape shape = net.shape(x);
      Shape order = {0, 1, 2, 3};
      std::ranges::shuffle(order, random);
      std::ranges::shuffle(shape, random);
      const auto axis = static_cast<int64_t>(random() % 4);
      const Value moved = net.Transpose(x, order);
      x = std::array{
          moved,
          net.Reshape(moved, shape),
          net.Add(moved, net.Reshape(x, net.shape(moved))),
          net.Multiply(x, net.Reduce(BERTH_REDUCTION_MAXIMUM, x, axis / 2, 1 + axis % 2 * 2)),
          net.Softmax(moved, axis),
          net.Narrow(net.Join(std::array{moved, net.Relu(moved)}, axis), axis, 1,
                     net.shape(moved)[axis])}[random() % 6];
    }
    net.After(CancelTransposes, x);
  }
}

TEST(FuseEpilogues, MergesABatchNormAResidualAndAnActivationIntoAConvolution) {
  Network net;
  const Value x = net.In({2, 3, 3, 4});
  const Value biased = net.Add(net.Convolve(x), net.Weights({4}));
  const Value normal = net.Add(net.Multiply(biased, net.Weights({1, 1, 1, 4})), net.Weights({4}));
  EXPECT_EQ(net.After(FuseEpilogues, net.Relu(net.Add(x, normal))), "convolution");
  EXPECT_EQ(net.After(FuseEpilogues, net.Add(x, net.Relu(normal))), "convolution add");
}

TEST(FuseEpilogues, KeepsTheOrderOfAMatmulsSteps) {
  Network net;
  const Value x = net.In({2, 4, 4});
  const Value biased = net.Add(net.Weights({4}), net.Linear(x));
  EXPECT_EQ(net.After(FuseEpilogues, net.Add(net.Relu(biased), x)), "matmul");
  EXPECT_EQ(net.After(FuseEpilogues, net.Relu(net.Add(biased, x))), "matmul relu");
  EXPECT_EQ(net.After(FuseEpilogues, net.Times(net.Relu(biased), -2)), "matmul multiply");
  EXPECT_EQ(net.After(FuseEpilogues, net.Add(biased, net.Weights({4, 1}))), "matmul add");
  // The product has two readers.
  EXPECT_EQ(net.After(FuseEpilogues, net.Multiply(net.Relu(biased), biased)),
            "matmul relu multiply");
}

TEST(FuseEpilogues, LetsAnIntegerConvolutionRoundItsOwnInput) {
  Network net;
  const Value rounded = net.ApplyWith(BERTH_FUNCTION_QUANTIZE, net.In({1, 2, 2, 4}), 0.125, -3);
  const auto convolve = [&](float zero) {
    const Value weight = net.Cast(net.Times(net.Weights({4, 4}), 100), BERTH_TYPE_I8);
    const Value grid = net.Reals({2}, std::array{0.125F, zero});
    return net.Times(
        net.Op(BERTH_OP_CONVOLUTION, {rounded, weight, {}, {}, {}, net.Weights({4}), grid}), 3);
  };
  EXPECT_EQ(net.After(FuseEpilogues, convolve(3)), "convolution");
  EXPECT_EQ(net.After(FuseEpilogues, convolve(9)), "quantize convolution");
}

}  // namespace
}  // namespace berth::onnx_import
