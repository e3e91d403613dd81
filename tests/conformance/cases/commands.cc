// supports_command(), and commands that the random cases are too small or too tame to draw.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>

#include "absl/log/check.h"
#include "kernels/general_case.h"
#include "kernels/random_case.h"
#include "kernels/shapes.h"
#include "kernels/tensor.h"
#include "tests/conformance/slot.h"

namespace berth::conformance {
namespace {

constexpr uint32_t kF32 = BERTH_TYPE_F32;
constexpr uint32_t kI32 = BERTH_TYPE_I32;

// Calls `visit` with a program of each command that the chip accepts, among a few of each op.
void ForEachAccepted(Rig& rig, const std::function<void(const ProgramImage&)>& visit) {
  if (!rig.inventory().judges_commands) Unsupported("the driver has no supports_command()");
  for (uint32_t op = 1; berth_find_op(op) != nullptr; ++op) {
    for (uint32_t seed = 0; seed < 6; ++seed) {
      const std::vector<uint32_t> types = KernelTypesOf(op);
      const OpCase op_case = CaseOf(op, types[seed / 3 * (types.size() - 1)], JobLetters(), seed);
      const Command& command = op_case.commands().back();
      if (Accepts(rig, command)) visit({.commands = {command}, .regions = op_case.region_sizes()});
    }
  }
}

CONFORMANCE_CASE(Abi, LoadsTheCommandsThatItAccepts, A10) {
  ForEachAccepted(rig, [&](const ProgramImage& image) {
    Command command = image.commands[0];
    berth_program* program = nullptr;
    TryLoad(rig, rig.chip(), image, &program)
        .MustBe({BERTH_OK}, "for the accepted " + Disassemble(command));
    rig.Own("unload_program", rig.api().unload_program, program).reset();
    for (berth_operand& operand : command.operands) operand.location = 0;
    AskAbout(rig, rig.chip(), command).MustBe({BERTH_OK}, "for a command with other locations");
    AskAbout(rig, UINT32_MAX, command)
        .MustBe({BERTH_INVALID_ARGUMENT}, "for a chip that does not exist");
  });
}

CONFORMANCE_CASE(Abi, RefusesTheCommandsOfALaterBerth, A10) {
  ForEachAccepted(rig, [&](const ProgramImage& known) {
    const auto refuse = [&](std::string_view novelty, void (*grow)(Command&)) {
      ProgramImage image = known;
      grow(image.commands[0]);
      const std::string occasion =
          absl::StrCat("for ", berth_find_op(known.commands[0].op)->name, " with ", novelty);
      AskAbout(rig, rig.chip(), image.commands[0]).MustBe({BERTH_UNSUPPORTED}, occasion);
      berth_program* program = nullptr;
      TryLoad(rig, rig.chip(), image, &program)
          .MustBe({BERTH_UNSUPPORTED, BERTH_INVALID_ARGUMENT}, occasion);
    };
    refuse("an unknown op's number", [](Command& command) { command.op = 9999; });
    refuse("one more operand", [](Command& command) {
      command.operands.push_back({.space = BERTH_SPACE_WORKSPACE, .tensor = MakeTensor(kF32, {1})});
    });
    refuse("one more attribute", [](Command& command) { command.attributes.push_back(1); });
    refuse("one more list", [](Command& command) { command.lists.push_back({2}); });
  });
}

// `inputs` are by position from 1 on, and one without a type is absent. `open` and `any_result`
// give what the inputs leave open about the results.
void Append(OpCase& op_case, Command command, std::span<const berth_tensor> inputs,
            const ShapeLetters& open = {}, const berth_tensor& any_result = {}) {
  command = Completed(std::move(command));
  const berth_op_signature& op = *berth_find_op(command.op);
  for (size_t i = 1; i <= inputs.size(); ++i) {
    if (inputs[i - 1].type == 0) continue;
    command.operands[i] = op.operands[i].role == BERTH_ROLE_WEIGHTS
                              ? op_case.AddZeros(BERTH_SPACE_PARAMETER, inputs[i - 1])
                              : op_case.AddToWorkspace(inputs[i - 1], BERTH_ROLE_ARRAY);
  }
  command.operands[ResultIndex(command.op)].tensor = any_result;
  CHECK_OK(InferResults(command, open));
  for (size_t i = 0; berth_operand& operand : command.operands) {
    if (op.operands[i++].role == BERTH_ROLE_RESULT)
      operand = op_case.AddToWorkspace(operand.tensor, BERTH_ROLE_RESULT);
  }
  DrawGeneralInputs(op_case, command, /*parameters=*/true);
  op_case.commands().push_back(std::move(command));
}

void Run(Rig& rig, OpCase op_case) {
  if (!KeepAccepted(rig, op_case)) Unsupported("the chip lacks these commands");
  Loaded(rig, FromOpCase(std::move(op_case), /*steps=*/1, [](OpCase&, int) {})).RunAllSteps();
}

berth_tensor Reals(std::initializer_list<uint32_t> shape) { return MakeTensor(kF32, shape); }

CONFORMANCE_CASE(Ops, LongLinesAndLargeMatricesAreWhole, O1) {
  OpCase op_case(/*seed=*/1);
  ShapeLetters kept;
  kept.Bind("k", 9);
  for (const berth_tensor& lines : {Reals({3, 2500, 1}), Reals({1, 300, 21})}) {
    Append(op_case, {.op = BERTH_OP_REDUCE, .attributes = {BERTH_REDUCTION_MEAN}}, {{lines}});
    Append(op_case, {.op = BERTH_OP_SOFTMAX, .attributes = {1}}, {{lines}});
    Append(op_case, {.op = BERTH_OP_TOP_K}, {{lines}}, kept);
  }
  Append(op_case, {.op = BERTH_OP_BATCH_MATMUL}, {{Reals({2, 70, 300}), Reals({1, 300, 131})}});
  Append(op_case, {.op = BERTH_OP_CONVOLUTION, .lists = {{3, 3}}},
         {{Reals({2, 9, 8, 72}), Reals({131, 648})}});
  Append(op_case, {.op = BERTH_OP_DENSE_ATTENTION, .attributes = {0.03125}},
         {{Reals({2, 130, 3, 36}), Reals({2, 400, 3, 36}), Reals({2, 400, 3, 66}),
           Reals({1, 3, 1, 400}), MakeTensor(kI32, {2, 400})}});
  Run(rig, std::move(op_case));
}

// In the other cases, inputs come from the input region and results go to the output region.
CONFORMANCE_CASE(Ops, CommandsPassResultsThroughTheWorkspace, O1) {
  constexpr uint32_t kCount = 100;
  constexpr uint64_t kBytes = kCount * sizeof(float);
  const auto add = [](berth_operand a, berth_operand b, berth_operand out) {
    Command command = Completed({.op = BERTH_OP_ELEMENTWISE, .attributes = {BERTH_FUNCTION_ADD}});
    command.operands[BERTH_ELEMENTWISE_A] = a;
    command.operands[BERTH_ELEMENTWISE_B] = b;
    command.operands[BERTH_ELEMENTWISE_OUT] = out;
    return command;
  };
  const auto at = [](uint32_t space, uint64_t location) {
    return berth_operand{space, 0, location, Reals({kCount})};
  };
  const berth_operand x = at(BERTH_SPACE_INPUT, 0);
  const berth_operand twice = at(BERTH_SPACE_WORKSPACE, 0);
  const berth_operand thrice = at(BERTH_SPACE_WORKSPACE, 4096);
  const ProgramImage image = {
      .commands = {add(x, x, twice), add(twice, x, thrice),
                   add(twice, thrice, at(BERTH_SPACE_OUTPUT, 0))},
      .regions = {.workspace = 4096 + kBytes, .input = kBytes, .output = kBytes}};
  if (!Accepts(rig, image.commands[0])) Unsupported("the chip lacks these commands");
  std::vector<float> values(kCount);
  std::iota(values.begin(), values.end(), 1.0F);
  const auto judge = [&](Bytes output) {
    return std::ranges::equal(ViewAs<float>(output), values, {}, {},
                              [](float one) { return 5 * one; })
               ? absl::OkStatus()
               : absl::InternalError("(x + x) + (x + x + x) is not 5 x");
  };
  const std::span input = ViewAs<char>(AsBytes(values));
  Loaded(rig, {.chips = {{}},
               .programs = {{{{image}}, {{.size = kBytes}}}},
               .steps = {{.input = {input.begin(), input.end()}, .judge = judge}}})
      .RunAllSteps();
}

// Each with both signs. There are ties to round, the limits of f16 and of i32, and angles that are
// many turns.
constexpr auto kMagnitudes = std::to_array<float>(
    {0,    1e-30F, 3e-8F, 1e-6F, 1e-3F,   0.3F,    0.5F,  0.75F,    1,       1.5F,
     2,    2.5F,   3,     7,     19,      45,      80,    100,      1000.5F, 2049,
     2051, 30000,  65519, 65520, 8388609, 0x1p31F, 1e30F, INFINITY, NAN});

CONFORMANCE_CASE(Ops, FunctionsAndCastsHoldOverTheirRange, O1) {
  constexpr uint32_t kValues = 2 * kMagnitudes.size();
  const auto value = [](size_t i) { return (i % 2 == 0 ? 1.0F : -1.0F) * kMagnitudes[i / 2]; };
  OpCase op_case(/*seed=*/1);
  for (uint32_t id = 0; id < BERTH_FUNCTION_SELECT; ++id) {
    const berth_function_signature& function = *berth_find_function(id);
    if ((function.types & BERTH_TYPE_BIT(kF32)) == 0) continue;
    const uint32_t count = function.arity == 1 ? kValues : kValues * kValues;
    Append(op_case, {.op = BERTH_OP_ELEMENTWISE, .attributes = {1.0 * id, 0.25, 3}},
           std::vector(function.arity, Reals({count})), {},
           MakeTensor(function.compares ? kI32 : kF32, {count}));
  }
  for (const uint32_t type : {BERTH_TYPE_F16, BERTH_TYPE_I32, BERTH_TYPE_I64, BERTH_TYPE_BOOL})
    Append(op_case, {.op = BERTH_OP_CAST}, {{Reals({kValues})}}, {}, MakeTensor(type, {kValues}));
  for (const Command& command : op_case.commands()) {
    for (size_t i = 0; float& a : op_case.View<float>(command.operands[1]))
      a = value(i++ % kValues);
    if (command.op == BERTH_OP_CAST || !command.has(BERTH_ELEMENTWISE_B)) continue;
    for (size_t i = 0; float& b : op_case.View<float>(command.operands[BERTH_ELEMENTWISE_B]))
      b = value(i++ / kValues);
  }
  Run(rig, std::move(op_case));
}

}  // namespace
}  // namespace berth::conformance
