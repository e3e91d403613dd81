// The general ops at sizes that the random cases do not reach.

#include <bit>
#include <cmath>
#include <cstring>

#include "base/testing.h"
#include "kernels/case_results.h"
#include "kernels/cpu/bound_case.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/general_case.h"
#include "kernels/reference/functions.h"
#include "kernels/shapes.h"
#include "kernels/tensor.h"

namespace berth::cpu {
namespace {

struct Operand {
  size_t position;
  berth_tensor tensor;
};

berth_tensor Reals(std::initializer_list<uint32_t> dimensions) {
  return MakeTensor(BERTH_TYPE_F32, dimensions);
}

// A result of a shape that can be inferred need not be given.
OpCase CaseWith(Command command, std::initializer_list<Operand> operands) {
  OpCase op_case(1);
  command = Completed(std::move(command));
  for (const auto& [position, tensor] : operands) {
    const berth_role role = berth_find_op(command.op)->operands[position].role;
    command.operands[position] = role == BERTH_ROLE_WEIGHTS || role == BERTH_ROLE_VECTOR
                                     ? op_case.AddZeros(BERTH_SPACE_PARAMETER, tensor)
                                     : op_case.AddToWorkspace(tensor, role);
  }
  CHECK_OK(InferResults(command));
  berth_operand& result = command.operands[ResultIndex(command.op)];
  result = op_case.AddToWorkspace(result.tensor, BERTH_ROLE_RESULT);
  DrawGeneralInputs(op_case, command, /*parameters=*/true);
  op_case.commands().push_back(std::move(command));
  return op_case;
}

OpCase ConvolutionCase(uint32_t side, uint32_t channels, uint32_t outputs, uint32_t window) {
  const int64_t pad = window / 2;
  return CaseWith({.op = BERTH_OP_CONVOLUTION,
                   .attributes = {BERTH_FUNCTION_RELU},
                   .lists = {{window, window}, {}, {}, {pad, pad, pad, pad}}},
                  {{BERTH_CONVOLUTION_X, Reals({2, side, side + 1, channels})},
                   {BERTH_CONVOLUTION_WEIGHT, Reals({outputs, window * window * channels})},
                   {BERTH_CONVOLUTION_BIAS, Reals({outputs})},
                   {BERTH_CONVOLUTION_RESIDUAL, Reals({2, side, side + 1, outputs})}});
}

// In each, the first dimension of operand 1 and of the result is a batch of two.
std::vector<OpCase> BatchedCases() {
  return {ConvolutionCase(20, 3, 40, 7),
          ConvolutionCase(9, 520, 210, 1),
          ConvolutionCase(7, 72, 70, 3),
          ConvolutionCase(21, 64, 33, 3),  // This one is by Winograd's method.

          ConvolutionCase(29, 32, 33, 3),
          CaseWith({.op = BERTH_OP_BATCH_MATMUL},
                   {{BERTH_BATCH_A, Reals({2, 61, 33})}, {BERTH_BATCH_B, Reals({1, 33, 300})}}),
          CaseWith({.op = BERTH_OP_DENSE_ATTENTION, .attributes = {0.05}},
                   {{BERTH_DENSE_QUERIES, Reals({2, 61, 3, 32})},
                    {BERTH_DENSE_KEYS, Reals({2, 97, 3, 32})},
                    {BERTH_DENSE_VALUES, Reals({2, 97, 3, 40})},
                    {BERTH_DENSE_MASK, MakeTensor(BERTH_TYPE_I32, {2, 97})}}),
          CaseWith({.op = BERTH_OP_SOFTMAX}, {{BERTH_UNARY_X, Reals({2, 9001, 1})}}),
          CaseWith({.op = BERTH_OP_REDUCE}, {{BERTH_UNARY_X, Reals({2, 150, 150})}})};
}

std::vector<float> RunKernels(OpCase op_case, size_t threads) {
  BoundCase bound(std::move(op_case), 0, threads);
  bound.RunAll();
  return bound.op_case().workspace();
}

class GeneralOpsTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { ASSERT_OK(UseInstructionSet(GetParam())); }

  static absl::Status MatchesTheReference(const OpCase& op_case, float tolerance = 3e-5F) {
    return CompareResults(op_case.commands(), RunKernels(op_case, 3), ReferenceResults(op_case),
                          tolerance);
  }
};

INSTANTIATE_TEST_SUITE_P(Host, GeneralOpsTest, testing::ValuesIn(AvailableInstructionSets()),
                         [](const auto& info) { return info.param; });

TEST_P(GeneralOpsTest, CommandsOfManyTasksMatchTheReference) {
  for (const OpCase& op_case : BatchedCases()) EXPECT_OK(MatchesTheReference(op_case));
  EXPECT_OK(MatchesTheReference(
      CaseWith({.op = BERTH_OP_COPY, .lists = {{2, 70, 3, 101}, {21210, 1, 70, 210}}},
               {{BERTH_UNARY_X, Reals({42420})}, {BERTH_UNARY_OUT, Reals({42420})}})));
  EXPECT_OK(MatchesTheReference(CaseWith({.op = BERTH_OP_ELEMENTWISE,
                                          .attributes = {BERTH_FUNCTION_SUBTRACT},
                                          .lists = {{7, 3000}, {1, 0}, {0, 1}}},
                                         {{BERTH_ELEMENTWISE_A, Reals({7})},
                                          {BERTH_ELEMENTWISE_B, Reals({3000})},
                                          {BERTH_ELEMENTWISE_OUT, Reals({21000})}})));
}

TEST_P(GeneralOpsTest, AnItemHasTheSameBitsAloneOnOneThreadAsInABatchOnThree) {
  for (OpCase& together : BatchedCases()) {
    // Off the grid, every change in a sum's order shows.
    for (float& value : together.View<float>(together.commands()[0].operands[1]))
      value = std::sin(value * 1000);
    OpCase alone = together;
    alone.commands().push_back(alone.commands()[0]);
    for (size_t item = 0; item < 2; ++item) {
      for (berth_operand& operand : alone.commands()[item].operands) {
        if (operand.space != BERTH_SPACE_WORKSPACE || operand.tensor.dimensions[0] != 2) continue;
        operand.tensor.dimensions[0] = 1;
        operand.location += item * TensorBytes(operand.tensor);
      }
    }
    EXPECT_OK(CompareResults(together.commands(), RunKernels(alone, 1), RunKernels(together, 3),
                             /*tolerance=*/0));
  }
}

TEST_P(GeneralOpsTest, EveryFunctionKeepsItsDigitsFromTinyToHuge) {
  for (uint32_t id = 0; id < BERTH_FUNCTION_ADD; ++id) {
    OpCase op_case =
        CaseWith({.op = BERTH_OP_ELEMENTWISE, .attributes = {static_cast<double>(id), 0.25, 0.75}},
                 {{BERTH_ELEMENTWISE_A, Reals({601})}, {BERTH_ELEMENTWISE_OUT, Reals({601})}});
    const Command& command = op_case.commands()[0];
    for (int i = 0; float& a : op_case.View<float>(command.operands[BERTH_ELEMENTWISE_A])) {
      a = (i % 2 == 0 ? 1.0F : -1.0F) * std::exp(static_cast<float>(i - 450) / 16);
      ++i;
    }
    const std::vector<float> actual = RunKernels(op_case, 1);
    const std::vector<float> expected = ReferenceResults(op_case);
    EXPECT_OK(CompareResults(op_case.commands(), actual, expected, 1e-6F));
    for (size_t i = 0; i < expected.size(); ++i) {
      // GELU's tail is small only next to its operand.
      if (std::abs(expected[i]) < 1e-30F || !std::isfinite(expected[i]) ||
          id == BERTH_FUNCTION_GELU_ERF || id == BERTH_FUNCTION_GELU_TANH)
        continue;
      ASSERT_NEAR(actual[i] / expected[i], 1, 1e-5) << Disassemble(command);
    }
  }
}

TEST_P(GeneralOpsTest, ComparisonsBitsAndChoicesAreExactOnEveryPairOfEdgeValues) {
  // As an i32, minus zero is not 0, and the least denormal is 1.
  const std::array edges = {0.0F, -0.0F, 0x1p-149F, -1.5F, 1.5F, INFINITY, -INFINITY, NAN, -NAN};
  const berth_tensor whole = MakeTensor(BERTH_TYPE_I32, {81});
  for (const uint32_t id : {BERTH_FUNCTION_EQUAL, BERTH_FUNCTION_LESS, BERTH_FUNCTION_LESS_EQUAL,
                            BERTH_FUNCTION_BIT_AND, BERTH_FUNCTION_BIT_OR, BERTH_FUNCTION_BIT_XOR,
                            BERTH_FUNCTION_SELECT}) {
    const berth_tensor operand = id <= BERTH_FUNCTION_LESS_EQUAL ? Reals({81}) : whole;
    const Command command = {.op = BERTH_OP_ELEMENTWISE, .attributes = {static_cast<double>(id)}};
    OpCase op_case = id == BERTH_FUNCTION_SELECT
                         ? CaseWith(command, {{BERTH_ELEMENTWISE_A, whole},
                                              {BERTH_ELEMENTWISE_B, whole},
                                              {BERTH_ELEMENTWISE_C, whole},
                                              {BERTH_ELEMENTWISE_OUT, whole}})
                         : CaseWith(command, {{BERTH_ELEMENTWISE_A, operand},
                                              {BERTH_ELEMENTWISE_B, operand},
                                              {BERTH_ELEMENTWISE_OUT, whole}});
    const auto& operands = op_case.commands()[0].operands;
    for (size_t i = 0; i < 81; ++i) {
      op_case.View<float>(operands[BERTH_ELEMENTWISE_A])[i] = edges[i / 9];
      op_case.View<float>(operands[BERTH_ELEMENTWISE_B])[i] = edges[i % 9];
    }
    const auto bits = [](const std::vector<float>& workspace) {
      std::vector<int32_t> words(workspace.size());
      std::ranges::transform(workspace, words.begin(),
                             [](float x) { return std::bit_cast<int32_t>(x); });
      return words;
    };
    EXPECT_EQ(bits(RunKernels(op_case, 1)), bits(ReferenceResults(op_case))) << id;
  }
}

TEST_P(GeneralOpsTest, AnI8ConvolutionQuantizesItsResultsAsASeparateStepWould) {
  // The outputs fill a panel, and part of another.
  OpCase op_case = CaseWith({.op = BERTH_OP_CONVOLUTION, .lists = {{1, 1}}},
                            {{BERTH_CONVOLUTION_X, Reals({1, 5, 6, 24})},
                             {BERTH_CONVOLUTION_WEIGHT, MakeTensor(BERTH_TYPE_I8, {37, 24})},
                             {BERTH_CONVOLUTION_SCALES, Reals({37})},
                             {BERTH_CONVOLUTION_QUANTIZATION, Reals({2})},
                             {BERTH_CONVOLUTION_RESIDUAL, Reals({1, 5, 6, 37})}});
  Command& command = op_case.commands()[0];
  std::vector<float> expected = RunKernels(op_case, 1);
  const std::span results(
      &expected[command.operands[BERTH_CONVOLUTION_OUT].location / sizeof(float)], size_t{30} * 37);
  // The largest results are clipped, and most are not.
  const reference::Function quantize = {BERTH_FUNCTION_QUANTIZE, std::ranges::max(results) / 200,
                                        -100};
  ASSERT_GT(quantize.alpha, 0);
  for (float& result : results) result = static_cast<float>(quantize.OnReals(result));
  command.attributes[BERTH_FUNCTION] = quantize.id;
  command.attributes[BERTH_ALPHA] = quantize.alpha;
  command.attributes[BERTH_BETA] = quantize.beta;
  EXPECT_OK(CompareResults(op_case.commands(), RunKernels(op_case, 2), expected, /*tolerance=*/0));
}

TEST_P(GeneralOpsTest, CastingToF16AndBackOverflowsAndRoundsAsIeee754Does) {
  OpCase op_case =
      CaseWith({.op = BERTH_OP_CAST},
               {{BERTH_UNARY_X, Reals({6})}, {BERTH_UNARY_OUT, MakeTensor(BERTH_TYPE_F16, {6})}});
  Command back = op_case.commands()[0];
  std::ranges::copy(std::array{65519.0F, 65520.0F, -INFINITY, NAN, 2049.0F, 0x1.8p-24F},
                    op_case.View<float>(back.operands[BERTH_UNARY_X]).begin());
  std::swap(back.operands[BERTH_UNARY_X], back.operands[BERTH_UNARY_OUT]);
  op_case.commands().push_back(back);
  for (const std::vector<float>& workspace : {RunKernels(op_case, 1), ReferenceResults(op_case)}) {
    const float* out = &workspace[back.operands[BERTH_UNARY_OUT].location / sizeof(float)];
    EXPECT_THAT(std::vector(out, out + 6),
                testing::ElementsAre(65504, INFINITY, -INFINITY, testing::IsNan(), 2048, 0x1p-23F));
  }
}

}  // namespace
}  // namespace berth::cpu
