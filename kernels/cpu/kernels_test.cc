#include "kernels/cpu/kernels.h"

#include <cmath>
#include <numeric>

#include "base/testing.h"
#include "kernels/cpu/bound_case.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/reference/interpreter.h"
#include "kernels/tensor.h"

namespace berth::cpu {
namespace {

constexpr size_t kPageCount = 40;

uint32_t Pick(std::mt19937& random, std::initializer_list<uint32_t> choices) {
  return choices.begin()[random() % choices.size()];
}

Letters RandomLetters(std::mt19937& random) {
  return {{'r', Pick(random, {1, 2, 3, 4, 5, 6, 7, 13, 29})},
          {'n', Pick(random, {1, 7, 16, 33, 64, 101})},
          {'k', Pick(random, {1, 15, 32, 33, 70, 256})},
          {'d', Pick(random, {1, 6, 16, 27, 64, 80, 128})},
          {'l', Pick(random, {1, 2, 3})},
          {'t', Pick(random, {1, 5, 70})},
          {'g', Pick(random, {1, 2, 3})},
          {'m', Pick(random, {1, 2, 3, 7})},
          {'s', Pick(random, {7, 16, 64, 65})},
          {'p', 11}};
}

// store_kv, and then paged_attention on its results. Each lane has its own
// scattered pages, and some lanes end early.
void AddAttention(OpCase& op_case, const Letters& letters, uint32_t type) {
  op_case.Add(BERTH_OP_STORE_KV, letters, type);
  op_case.Add(BERTH_OP_PAGED_ATTENTION, letters, type);
  const Command& store = op_case.commands()[0];
  Command& attention = op_case.commands()[1];
  attention.operands[BERTH_PAGED_QUERIES] = store.operands[BERTH_STORE_QUERIES];
  attention.operands[BERTH_PAGED_POSITIONS] = store.operands[BERTH_STORE_POSITIONS];
  attention.operands[BERTH_PAGED_PAGES] = store.operands[BERTH_STORE_PAGES];

  std::vector<int32_t> pages(kPageCount);
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, op_case.random());
  const auto table = op_case.View<int32_t>(store.operands[BERTH_STORE_PAGES]);
  std::copy_n(pages.begin(), table.size(), table.begin());
  const auto positions = op_case.View<int32_t>(store.operands[BERTH_STORE_POSITIONS]);
  for (size_t i = 0; i < positions.size(); ++i) {
    const size_t position = i % letters.at('t');
    const size_t lane = i / letters.at('t');
    positions[i] = position + 2 * lane < letters.at('t') ? static_cast<int32_t>(position) : -1;
  }
}

OpCase RandomCase(uint32_t op, uint32_t type, uint32_t seed) {
  OpCase op_case(seed);
  std::mt19937& random = op_case.random();
  const Letters letters = RandomLetters(random);
  if (op == BERTH_OP_STORE_KV || op == BERTH_OP_PAGED_ATTENTION) {
    AddAttention(op_case, letters, type);
  } else {
    const Command& command = op_case.Add(op, letters, type);
    if (op == BERTH_OP_EMBED || op == BERTH_OP_GATHER) {
      // One id in a few is outside the table.
      for (int32_t& id : op_case.View<int32_t>(command.operands[BERTH_EMBED_IDS])) {
        id = static_cast<int32_t>(random() % (letters.at('n') + 2)) - 1;
      }
    }
    if (op == BERTH_OP_ATTENTION || op == BERTH_OP_POOL) {
      for (int32_t& mask : op_case.View<int32_t>(command.operands[BERTH_POOL_MASK])) {
        mask = static_cast<int32_t>(random() % 3);
      }
    }
  }
  const auto rows = static_cast<int32_t>(random() % 100) - 1;
  for (Command& command : op_case.commands()) {
    if (seed % 3 == 0) op_case.LimitRows(command, rows);
    for (size_t i = 1; i < command.operands.size(); ++i) {
      if (berth_find_op(command.op)->operands[i].optional && random() % 2 == 0) {
        command.operands[i] = {};
      }
    }
  }
  return op_case;
}

std::vector<float> RunReference(OpCase op_case) {
  reference::Interpreter interpreter(
      [&](uint64_t id, uint64_t offset, MutableBytes out) {
        std::ranges::copy(op_case.parameter(id).subspan(offset, out.size()), out.begin());
        return absl::OkStatus();
      },
      kPageCount);
  for (const Command& command : op_case.commands()) {
    CHECK_OK(interpreter.Run(command, op_case.RegionsFor(command)));
  }
  return op_case.workspace();
}

std::vector<float> RunKernels(OpCase op_case, size_t threads) {
  BoundCase bound(std::move(op_case), kPageCount, threads);
  bound.RunAll();
  return bound.op_case().workspace();
}

// Compares whole workspaces, so guards and inputs must be untouched too.
testing::AssertionResult Agree(const std::vector<float>& actual, const std::vector<float>& expected,
                               float tolerance) {
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(actual[i]) != std::isnan(expected[i]) ||
        std::abs(actual[i] - expected[i]) > tolerance * (1 + std::abs(expected[i]))) {
      return testing::AssertionFailure()
             << "workspace+" << 4 * i << " is " << actual[i] << ", not " << expected[i];
    }
  }
  return testing::AssertionSuccess();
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
        const float tolerance = type == BERTH_TYPE_F16 ? 3e-3F : 3e-5F;
        ASSERT_TRUE(Agree(RunKernels(op_case, 1 + seed % 3), RunReference(op_case), tolerance))
            << Disassemble(op_case.commands().back());
      }
    }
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
    const std::vector<float> expected = RunReference(op_case);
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

// Narrows a command of one lane to one of its rows.
void KeepRow(Command& command, size_t row) {
  const berth_op_signature& op = *berth_find_op(command.op);
  for (size_t i = 0; i < command.operands.size(); ++i) {
    berth_operand& operand = command.operands[i];
    const std::string_view shape = op.operands[i].shape;
    if (!command.has(i) || !(shape.starts_with("r") || shape.starts_with("lt") || shape == "l,t")) {
      continue;
    }
    operand.tensor.dimensions[shape == "l,t" ? 1 : 0] = 1;
    operand.location += row * TensorBytes(operand.tensor);
  }
}

// The design's promise, for single commands: prefill equals decode.
TEST_P(KernelsTest, RowsComputedOneByOneEqualRowsComputedTogether) {
  const Letters letters = {{'r', 75}, {'n', 45}, {'k', 100}, {'d', 80}, {'l', 1},
                           {'t', 75}, {'g', 2},  {'m', 3},   {'s', 64}, {'p', 2}};
  for (uint32_t op = 1; berth_find_op(op) != nullptr; ++op) {
    // In these two, a row depends on those after it.
    if (op == BERTH_OP_ATTENTION || op == BERTH_OP_POOL) continue;
    for (const uint32_t type : KernelTypesOf(op)) {
      OpCase op_case(op);
      if (op == BERTH_OP_STORE_KV || op == BERTH_OP_PAGED_ATTENTION) {
        AddAttention(op_case, letters, type);
      } else {
        op_case.Add(op, letters, type);
      }
      // Off the grid, so that every rounding has something to round.
      for (float& value : op_case.workspace()) {
        if (std::isnormal(value)) value = std::sin(value * 1000);
      }
      BoundCase one_by_one(op_case, kPageCount, 1);
      for (size_t row = 0; row < 75; ++row) {
        for (Command command : op_case.commands()) {
          KeepRow(command, row);
          one_by_one.Run(command);
        }
      }
      EXPECT_TRUE(Agree(one_by_one.op_case().workspace(), RunKernels(op_case, 3), 0))
          << Disassemble(op_case.commands().back());
    }
  }
}

TEST_P(KernelsTest, WildPositionsAndPagesMaskTheirRows) {
  OpCase op_case(5);
  AddAttention(op_case, {{'l', 5}, {'t', 1}, {'g', 2}, {'m', 2}, {'d', 8}, {'s', 4}, {'p', 2}},
               BERTH_TYPE_F32);
  const Command& command = op_case.commands()[1];
  std::ranges::copy(std::vector{0, 8, INT32_MAX, 0, 4},
                    op_case.View<int32_t>(command.operands[BERTH_PAGED_POSITIONS]).begin());
  const auto pages = op_case.View<int32_t>(command.operands[BERTH_PAGED_PAGES]);
  pages[6] = kPageCount;
  pages[8] = -1;

  BoundCase bound(op_case, kPageCount, 2);
  bound.RunAll();
  const auto out = bound.op_case().View<float>(command.operands[BERTH_PAGED_OUT]);
  EXPECT_THAT(std::vector(out.begin(), out.begin() + 32), testing::Contains(testing::Gt(0)));
  EXPECT_THAT(std::vector(out.begin() + 32, out.end()), testing::Each(0));
}

}  // namespace
}  // namespace berth::cpu
