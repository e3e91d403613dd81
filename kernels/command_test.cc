#include "kernels/command.h"

#include <cmath>
#include <set>

#include "base/testing.h"
#include "kernels/op_case.h"
#include "kernels/random_case.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

Letters DistinctLetters() {
  Letters letters;
  for (char letter = 'a'; letter <= 'z'; ++letter) letters[letter] = letter - 'a' + 2;
  return letters;
}

class CommandTest : public testing::Test {
 protected:
  absl::Status Check() { return CheckCommand(command_, case_.region_sizes()); }

  OpCase case_{1};
  Command command_ = case_.Add(BERTH_OP_MATMUL, {{'r', 2}, {'k', 3}, {'n', 5}}, BERTH_TYPE_Q8_0);
};

TEST_F(CommandTest, ChangingAnyDimensionThatOperandsShareIsCaught) {
  for (uint32_t op = 1; op <= BERTH_LAST_ORIGINAL_OP; ++op) {
    const Command valid = case_.Add(op, DistinctLetters(), BERTH_TYPE_F32);
    ASSERT_OK(CheckCommand(valid, case_.region_sizes()));
    // The result's shape is always tied to the other operands'.
    for (size_t i = 0; i < valid.tensor(ResultIndex(op)).rank; ++i) {
      command_ = valid;
      --command_.operands[ResultIndex(op)].tensor.dimensions[i];
      EXPECT_THAT(Check(), FailsWith("given the other operands")) << Disassemble(valid);
    }
  }
}

TEST_F(CommandTest, AnAccessMayEndAtTheRegionsEndButNotPastIt) {
  berth_operand& out = command_.operands[BERTH_MATMUL_OUT];
  out.location = case_.region_sizes().workspace - TensorBytes(out.tensor);
  EXPECT_OK(Check());
  out.location += 4;
  EXPECT_THAT(Check(), FailsWith("reaches past"));
  out.location = UINT64_MAX - 3;
  EXPECT_THAT(Check(), FailsWith("reaches past"));
  out.location = 2;
  EXPECT_THAT(Check(), FailsWith("multiple of 4"));
}

TEST_F(CommandTest, AResultMayNotOverlapAnOperandOrBeAnInput) {
  berth_operand& out = command_.operands[BERTH_MATMUL_OUT];
  out.location = command_.operands[BERTH_MATMUL_X].location + 20;
  EXPECT_THAT(Check(), FailsWith("out overlaps x"));
  out.space = BERTH_SPACE_INPUT;
  EXPECT_THAT(Check(), FailsWith("operand out: it cannot be"));
}

TEST_F(CommandTest, RefusesUnknownOpsTypesAndAttributes) {
  command_.attributes[0] = NAN;
  EXPECT_THAT(Check(), FailsWith("attribute activation"));
  command_.operands[BERTH_MATMUL_WEIGHT].tensor.type = 99;
  EXPECT_THAT(Check(), FailsWith("type 99 is unknown"));
  command_.operands[BERTH_MATMUL_X] = {};
  EXPECT_THAT(Check(), FailsWith("operand x: it is missing"));
  command_.operands.pop_back();
  EXPECT_THAT(Check(), FailsWith("takes 6 operands"));
  command_.op = 999;
  EXPECT_THAT(Check(), FailsWith("op 999 is unknown"));
}

TEST_F(CommandTest, DisassemblyNamesOperandsAndAttributes) {
  command_.attributes[0] = BERTH_ACTIVATION_SILU;
  command_.operands[BERTH_MATMUL_BIAS] = command_.operands[BERTH_MATMUL_RESIDUAL] = {};
  command_.operands[BERTH_MATMUL_OUT].location = 512;
  EXPECT_EQ(Disassemble(command_),
            "matmul x=workspace+64:f32[2,3] weight=parameter#0:q8[5,3] "
            "out=workspace+512:f32[2,5] activation=silu");
}

TEST(GeneralCommandTest, RandomCasesAreValidAndTheirResultsCannotShrink) {
  for (uint32_t op = BERTH_LAST_ORIGINAL_OP + 1; berth_find_op(op) != nullptr; ++op) {
    for (uint32_t seed = 0; seed < 30; ++seed) {
      const OpCase op_case = RandomCase(op, KernelTypesOf(op).back(), seed);
      for (Command command : op_case.commands()) {
        ASSERT_OK(CheckCommand(command, op_case.region_sizes())) << Disassemble(command);
        EXPECT_EQ(Disassemble(Completed(Abridged(command))), Disassemble(command));
        // These two may write less than all of their result, or as much as it holds.
        if (op == BERTH_OP_COPY || op == BERTH_OP_ELEMENTWISE) continue;
        --command.operands[ResultIndex(command.op)].tensor.dimensions[0];
        EXPECT_FALSE(CheckCommand(command, op_case.region_sizes()).ok()) << Disassemble(command);
      }
    }
  }
}

TEST(GeneralCommandTest, ThirtySeedsCoverEveryFunction) {
  for (const auto& [op, count] : {std::pair(BERTH_OP_ELEMENTWISE, BERTH_FUNCTION_SELECT + 1),
                                  std::pair(BERTH_OP_CONVOLUTION, +BERTH_FUNCTION_ADD)}) {
    std::set<double> functions;
    for (uint32_t seed = 7; seed < 37; ++seed) {
      const OpCase op_case = RandomCase(op, BERTH_TYPE_F32, seed);
      for (const Command& command : op_case.commands())
        functions.insert(command.attributes[BERTH_FUNCTION]);
    }
    EXPECT_EQ(functions.size(), count);
  }
}

class ViewTest : public testing::Test {
 protected:
  static berth_operand Twelve(uint64_t location) {
    return {.space = BERTH_SPACE_WORKSPACE,
            .location = location,
            .tensor = MakeTensor(BERTH_TYPE_F32, {12})};
  }
  static absl::Status Check(const Command& command) {
    return CheckCommand(command, {.workspace = 256});
  }

  Command copy_ = Completed({.op = BERTH_OP_COPY, .operands = {{}, Twelve(0), Twelve(64)}});
};

TEST_F(ViewTest, AViewMayEndAtEitherEndOfItsOperandButNotPastIt) {
  copy_.lists = {{3, 4}, {1, 3}, {}};
  EXPECT_OK(Check(copy_));
  copy_.attributes[BERTH_X_OFFSET] = 1;
  EXPECT_THAT(Check(copy_), FailsWith("strides of operand x reach outside"));
  copy_.lists[BERTH_UNARY_X] = {-1, 3};
  EXPECT_THAT(Check(copy_), FailsWith("strides of operand x reach outside"));
  copy_.attributes[BERTH_X_OFFSET] = 2;
  EXPECT_OK(Check(copy_));
  copy_.attributes[BERTH_OUT_OFFSET] = 1;
  EXPECT_THAT(Check(copy_), FailsWith("strides of operand out reach outside"));
}

TEST_F(ViewTest, RefusesHugeShapesMissingStridesAndRepeatedWrites) {
  copy_.lists = {{INT32_MAX, INT32_MAX, 4}, {0, 0, 0}, {}};
  EXPECT_THAT(Check(copy_), FailsWith("its shape has more than"));
  copy_.lists = {{3, 4}, {1}, {}};
  EXPECT_THAT(Check(copy_), FailsWith("a stride for each dimension"));
  copy_.lists = {{3, 4}, {}, {3, 1}};
  EXPECT_THAT(Check(copy_), FailsWith("write an element twice"));
}

TEST_F(ViewTest, EveryInputOfElementwiseIsBounded) {
  Command add = Completed({.op = BERTH_OP_ELEMENTWISE,
                           .operands = {{}, Twelve(0), Twelve(64), {}, Twelve(128)},
                           .attributes = {BERTH_FUNCTION_ADD},
                           .lists = {{3, 4}, {}, {0, 3}}});
  EXPECT_OK(Check(add));
  add.lists[BERTH_ELEMENTWISE_B] = {0, 4};
  EXPECT_THAT(Check(add), FailsWith("strides of operand b reach outside"));
  add.lists = {{3, 3}, {}, {}, {}};
  EXPECT_THAT(Check(add), FailsWith("as many elements as the shape"));
}

TEST_F(ViewTest, OnlyTheDefaultsAtTheEndAreLeftOff) {
  EXPECT_THAT(Abridged(copy_).attributes, testing::IsEmpty());
  EXPECT_THAT(Abridged(copy_).lists, testing::IsEmpty());
  copy_.attributes[BERTH_OUT_OFFSET] = 5;
  copy_.lists[BERTH_UNARY_X] = {1};
  EXPECT_THAT(Abridged(copy_).attributes, testing::ElementsAre(0, 5));
  EXPECT_EQ(Abridged(copy_).lists.size(), 2);
  const Command convolution = CaseOf(BERTH_OP_CONVOLUTION, BERTH_TYPE_F32, {}, 1).commands()[0];
  EXPECT_EQ(Abridged(convolution).operands.size(), BERTH_CONVOLUTION_OUT + 1);
}

}  // namespace
}  // namespace berth
