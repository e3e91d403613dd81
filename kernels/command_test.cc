#include "kernels/command.h"

#include <cmath>

#include "base/testing.h"
#include "kernels/op_case.h"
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
  for (uint32_t op = 1; berth_find_op(op) != nullptr; ++op) {
    const Command valid = case_.Add(op, DistinctLetters(), BERTH_TYPE_F32);
    ASSERT_OK(CheckCommand(valid, case_.region_sizes()));
    // The result's shape is always tied to the other operands'.
    for (size_t i = 0; i < valid.operands.back().tensor.rank; ++i) {
      command_ = valid;
      --command_.operands.back().tensor.dimensions[i];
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

}  // namespace
}  // namespace berth
