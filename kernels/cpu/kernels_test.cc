#include "kernels/cpu/kernels.h"

#include <cmath>

#include "base/testing.h"
#include "kernels/case_results.h"
#include "kernels/cpu/bound_case.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/non_finite_case.h"
#include "kernels/random_case.h"
#include "kernels/tensor.h"

namespace berth::cpu {
namespace {

std::vector<float> RunKernels(OpCase op_case, size_t threads) {
  BoundCase bound(std::move(op_case), kCasePageCount, threads);
  bound.RunAll();
  return bound.op_case().workspace();
}

class KernelsTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    ASSERT_OK(UseInstructionSet(GetParam()));
    ASSERT_EQ(CurrentInstructionSet().name, GetParam());
  }
};

INSTANTIATE_TEST_SUITE_P(Host, KernelsTest, testing::ValuesIn(AvailableInstructionSets()),
                         [](const auto& info) { return info.param; });

TEST_P(KernelsTest, EveryOpAndTypeMatchesTheReference) {
  for (uint32_t op = 1; berth_find_op(op) != nullptr; ++op) {
    for (const uint32_t type : KernelTypesOf(op)) {
      for (uint32_t seed = op * 100; seed < op * 100 + 40; ++seed) {
        OpCase op_case = RandomCase(op, type, seed);
        // A key that differs in its last bit can round to another f16.
        const float tolerance = UsesKv(op) && type == BERTH_TYPE_F16 ? 3e-3F : 3e-5F;
        ASSERT_OK(CompareResults(op_case.commands(), RunKernels(op_case, 1 + seed % 3),
                                 ReferenceResults(op_case), tolerance));
      }
    }
  }
}

TEST_P(KernelsTest, WindowsAndSinksMatchTheReference) {
  for (uint32_t seed = 0; seed < 60; ++seed) {
    const uint32_t type = seed % 7 == 0 ? BERTH_TYPE_F16 : BERTH_TYPE_F32;
    const OpCase op_case = WindowCase(type, seed);
    ASSERT_OK(CompareResults(op_case.commands(), RunKernels(op_case, 1 + seed % 3),
                             ReferenceResults(op_case), type == BERTH_TYPE_F16 ? 3e-3F : 3e-5F));
  }
}

template <typename Run>
void ExpectNothingNonFiniteToVanish(const Run& run) {
  for (uint32_t op = 1; berth_find_op(op) != nullptr; ++op) {
    for (const uint32_t type : KernelTypesOf(op)) {
      absl::Status first_failure;
      for (const NonFiniteCase& spoiled : NonFiniteCase::AllFor(op, type)) {
        for (const float value : spoiled.values()) {
          OpCase op_case = spoiled.op_case();
          spoiled.Spoil(op_case, value);
          first_failure.Update(spoiled.Judge(run(std::move(op_case)), value));
        }
      }
      EXPECT_OK(first_failure);
    }
  }
}

TEST(ReferenceTest, NoOpMakesANanOrAnInfinityFinite) {
  ExpectNothingNonFiniteToVanish(ReferenceResults);
}

TEST_P(KernelsTest, NoOpMakesANanOrAnInfinityFinite) {
  ExpectNothingNonFiniteToVanish([](OpCase op_case) { return RunKernels(std::move(op_case), 1); });
}

TEST_P(KernelsTest, AFiniteValueSaturatesInAnF16Page) {
  OpCase op_case =
      CaseOf(BERTH_OP_PAGED_ATTENTION, BERTH_TYPE_F16,
             {{'l', 1}, {'t', 1}, {'g', 1}, {'m', 1}, {'d', 2}, {'s', 4}, {'p', 1}}, /*seed=*/1);
  const auto qkv = op_case.View<float>(op_case.commands()[0].operands[BERTH_STORE_QKV]);
  qkv[4] = 1e30F;
  qkv[5] = -1e5F;
  const size_t out = op_case.commands()[1].operands[BERTH_PAGED_OUT].location / sizeof(float);
  for (const std::vector<float>& workspace : {RunKernels(op_case, 1), ReferenceResults(op_case)}) {
    EXPECT_EQ(workspace[out], 65504);
    EXPECT_EQ(workspace[out + 1], -65504);
  }
}

TEST_P(KernelsTest, QuantizingOrdinaryActivationsCostsUnderOnePercent) {
  for (const uint32_t type : KernelTypesOf(BERTH_OP_MATMUL)) {
    OpCase op_case(1);
    Command& command = op_case.Add(BERTH_OP_MATMUL, {{'r', 9}, {'k', 300}, {'n', 50}}, type);
    command.attributes[0] = BERTH_ACTIVATION_NONE;
    command.operands[BERTH_MATMUL_BIAS] = command.operands[BERTH_MATMUL_RESIDUAL] = {};
    std::normal_distribution<float> normal;
    for (float& x : op_case.View<float>(command.operands[BERTH_MATMUL_X])) {
      x = normal(op_case.random());
    }
    const std::vector<float> actual = RunKernels(op_case, 2);
    const std::vector<float> expected = ReferenceResults(op_case);
    double error = 0;
    double total = 0;
    const size_t first = command.operands[BERTH_MATMUL_OUT].location / sizeof(float);
    for (size_t i = first; i < first + ElementCount(command.tensor(BERTH_MATMUL_OUT)); ++i) {
      error += std::pow(actual[i] - expected[i], 2);
      total += std::pow(expected[i], 2);
    }
    EXPECT_LT(std::sqrt(error / total), 0.01) << Disassemble(command);
  }
}

// The design's promise, for single commands: prefill equals decode.
TEST_P(KernelsTest, RowsComputedOneByOneEqualRowsComputedTogether) {
  for (uint32_t op = 1; berth_find_op(op) != nullptr; ++op) {
    if (!HasIndependentRows(op)) continue;
    for (const uint32_t type : KernelTypesOf(op)) {
      OpCase op_case = RowsCase(op, type);
      BoundCase one_by_one(op_case, kCasePageCount, 1);
      for (const Command& command : RowByRow(op_case.commands())) one_by_one.Run(command);
      EXPECT_OK(CompareResults(op_case.commands(), one_by_one.op_case().workspace(),
                               RunKernels(op_case, 3), /*tolerance=*/0));
    }
  }
}

TEST_P(KernelsTest, WildPositionsAndPagesMaskTheirRows) {
  OpCase op_case =
      CaseOf(BERTH_OP_PAGED_ATTENTION, BERTH_TYPE_F32,
             {{'l', 5}, {'t', 1}, {'g', 2}, {'m', 2}, {'d', 8}, {'s', 4}, {'p', 2}}, /*seed=*/5);
  const Command& command = op_case.commands()[1];
  std::ranges::copy(std::vector{0, 8, INT32_MAX, 0, 4},
                    op_case.View<int32_t>(command.operands[BERTH_PAGED_POSITIONS]).begin());
  const auto pages = op_case.View<int32_t>(command.operands[BERTH_PAGED_PAGES]);
  pages[6] = kCasePageCount;
  pages[8] = -1;

  BoundCase bound(op_case, kCasePageCount, 2);
  bound.RunAll();
  const auto out = bound.op_case().View<float>(command.operands[BERTH_PAGED_OUT]);
  EXPECT_THAT(std::vector(out.begin(), out.begin() + 32), testing::Contains(testing::Gt(0)));
  EXPECT_THAT(std::vector(out.begin() + 32, out.end()), testing::Each(0));
}

}  // namespace
}  // namespace berth::cpu
