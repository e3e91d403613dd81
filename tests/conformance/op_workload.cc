// FromOpCase(). The input region, the output region and the case's workspace have one
// layout, so an operand keeps its offset in whichever of them it goes to.

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "absl/log/check.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "calbin/verifier.h"
#include "kernels/case_results.h"
#include "kernels/random_case.h"
#include "kernels/reference/interpreter.h"
#include "kernels/tensor.h"
#include "tests/conformance/workload.h"

namespace berth::conformance {
namespace {

// The driver guide states these.
constexpr float kF32Tolerance = 5e-5F;
constexpr float kNarrowTolerance = 5e-3F;

bool IsResult(const Command& command, size_t operand) {
  return berth_find_op(command.op)->operands[operand].role == BERTH_ROLE_RESULT;
}

// Results go to the output, where later commands find them, and the rest is input.
std::vector<Command> Placed(std::vector<Command> commands) {
  std::set<uint64_t> results;
  for (Command& command : commands) {
    for (size_t i = 0; i < command.operands.size(); ++i) {
      berth_operand& operand = command.operands[i];
      if (operand.space != BERTH_SPACE_WORKSPACE) continue;
      if (IsResult(command, i)) results.insert(operand.location);
      operand.space = results.contains(operand.location) ? BERTH_SPACE_OUTPUT : BERTH_SPACE_INPUT;
    }
  }
  return commands;
}

// A result may be written in whole words.
uint64_t WordBytes(const berth_operand& result) {
  return RoundUp(TensorBytes(result.tensor), uint64_t{4});
}

float ToleranceOf(const Command& command) {
  if (HasQuantizedKv(command.op, KernelType(command))) return kQuantizedKvTolerance;
  return KernelType(command) == BERTH_TYPE_F32 ? kF32Tolerance : kNarrowTolerance;
}

// Of an op with a row count. What the reference kernels leave unwritten in a result is unspecified.
absl::Status CompareResult(const Command& command, size_t operand, std::span<const float> actual,
                           std::span<const float> expected) {
  const float tolerance = ToleranceOf(command);
  const size_t length = actual.size() / command.dimension(operand, 0);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(expected[i]) ||
        std::abs(actual[i] - expected[i]) <= tolerance * (1 + std::abs(expected[i]))) {
      continue;
    }
    const bool untouched = std::bit_cast<uint32_t>(actual[i]) == UINT32_MAX;
    return Invalid("element ", i % length, " of row ", i / length, " of `",
                   berth_find_op(command.op)->operands[operand].name, "` is ",
                   untouched ? "unwritten" : absl::StrCat(actual[i]), ", and should be ",
                   expected[i], ", in: ", Disassemble(command));
  }
  return absl::OkStatus();
}

absl::Status CompareRegion(const std::vector<Command>& commands, Bytes output,
                           std::span<const float> expected) {
  std::vector<std::byte> rest(output.begin(), output.end());
  if (!HasRowCount(commands[0].op)) {
    BERTH_RETURN_IF_ERROR(CompareResults(commands, WithResults(commands, output, expected),
                                         expected, ToleranceOf(commands[0])));
  }
  for (const Command& command : commands) {
    for (size_t i = 0; i < command.operands.size(); ++i) {
      if (!IsResult(command, i)) continue;
      const uint64_t offset = command.operands[i].location;
      const uint64_t bytes = WordBytes(command.operands[i]);
      if (HasRowCount(command.op)) {
        BERTH_RETURN_IF_ERROR(CompareResult(command, i,
                                            ViewAs<float>(output.subspan(offset, bytes)),
                                            expected.subspan(offset / 4, bytes / 4)));
      }
      std::fill_n(&rest[offset], bytes, static_cast<std::byte>(kPoison));
    }
  }
  const auto stray = std::ranges::find_if(
      rest, [](std::byte byte) { return byte != static_cast<std::byte>(kPoison); });
  if (stray == rest.end()) return absl::OkStatus();
  Violate("M7",
          absl::StrCat("output+", stray - rest.begin(),
                       " was written, and is in no result of: ", Disassemble(commands.back())));
}

}  // namespace

std::vector<float> WithResults(std::span<const Command> commands, Bytes output,
                               std::span<const float> workspace) {
  std::vector<float> merged(workspace.begin(), workspace.end());
  for (const Command& command : commands) {
    for (size_t i = 0; const berth_operand& operand : command.operands) {
      if (!IsResult(command, i++)) continue;
      std::ranges::copy(output.subspan(operand.location, WordBytes(operand)),
                        &AsMutableBytes(merged)[operand.location]);
    }
  }
  return merged;
}

Workload FromOpCase(OpCase op_case, int steps, const std::function<void(OpCase&, int step)>& draw,
                    size_t chips) {
  const std::vector<Command>& commands = op_case.commands();
  const uint64_t bytes = op_case.region_sizes().workspace;
  const uint64_t stride = RoundUp(bytes, kPortAlignment);
  // A parameter that no command uses may have a type that the driver lacks, so it becomes a zero.
  const Workload::Parameter zero = {MakeTensor(BERTH_TYPE_F32, {1}), std::string(sizeof(float), 0)};
  Workload::Chip chip = {std::vector(op_case.parameter_tensors().size(), zero)};
  for (const Command& command : commands) {
    for (const berth_operand& operand : command.operands) {
      if (operand.space != BERTH_SPACE_PARAMETER && operand.space != BERTH_SPACE_CONSTANT) continue;
      const std::span stored = ViewAs<char>(op_case.parameter(operand.location));
      chip.parameters[operand.location] = {op_case.parameter_tensors()[operand.location],
                                           {stored.begin(), stored.end()}};
    }
  }
  if (UsesKv(commands[0].op)) chip.kv = {commands[0].operands[BERTH_STORE_KV]};

  Workload workload = {std::vector(chips, chip), kCasePageCount};
  Workload::Program& program = workload.programs.emplace_back();
  std::vector<ProgramImage>& images = program.segments.emplace_back();
  for (size_t i = 0; i < chips; ++i) {
    images.push_back({.name = berth_find_op(commands.back().op)->name,
                      .commands = Placed(chips == 1 ? commands : std::vector{commands[i]}),
                      .regions = {.input = bytes, .output = bytes}});
    program.downloads.push_back({i, 0, bytes, i * stride});
  }

  reference::Interpreter interpreter(
      [&](uint64_t id, uint64_t offset, MutableBytes out) {
        std::ranges::copy(op_case.parameter(id).subspan(offset, out.size()), out.begin());
        return absl::OkStatus();
      },
      kCasePageCount);
  for (int step = 0; step < steps; ++step) {
    draw(op_case, step);
    const std::span input = ViewAs<char>(AsBytes(op_case.workspace()));
    workload.steps.push_back({.input = {input.begin(), input.end()}});
    std::vector<const float*> parts;
    for (size_t i = 0; i < chips && berth_find_op(commands[0].op)->collective; ++i) {
      parts.push_back(op_case.View<float>(commands[i].operands[1]).data());
    }
    for (const Command& command : commands) {
      // What `copy` does not write stays as the driver found it.
      if (command.op == BERTH_OP_COPY)
        std::ranges::fill(op_case.View<char>(command.operands[BERTH_UNARY_OUT]), kPoison);
      Regions regions = op_case.RegionsFor(command);
      regions.parts = parts;
      CHECK_OK(interpreter.Run(command, regions));
    }
    workload.steps.back().judge = [=, expected = op_case.workspace()](Bytes output) {
      absl::Status status;
      for (size_t i = 0; i < chips; ++i) {
        status.Update(
            CompareRegion(images[i].commands, output.subspan(i * stride, bytes), expected));
      }
      return status;
    };
  }
  return workload;
}

}  // namespace berth::conformance
