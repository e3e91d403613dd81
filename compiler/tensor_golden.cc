#include "compiler/tensor_golden.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "base/status.h"
#include "calbin/conversions.h"
#include "compiler/golden.h"
#include "kernels/encoding.h"
#include "kernels/relative_error.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

using Region = std::vector<std::byte>;

constexpr uint64_t kExpectedElements = 4096;
// A program with fewer products is always tried with noise. For a larger one, that takes seconds.
constexpr uint64_t kCheapProducts = uint64_t{1} << 26;
// An output that needs a wider tolerance says nothing about a chip.
constexpr double kWidestTolerance = 0.5;

// From -1 to 1. The standard's distributions differ between libraries.
float Draw(std::mt19937& random) { return static_cast<float>(random() >> 8) * 0x1p-23F - 1; }

Region SeededInput(const manifest::Program& program, bool is_positive) {
  std::mt19937 random(1);
  Region input(program.input_bytes());
  for (const manifest::Port& port : program.inputs()) {
    const berth_tensor tensor = FromManifest(port.tensor());
    const uint32_t bytes = FindElementType(tensor.type)->block_bytes;
    const bool is_byte = tensor.type == BERTH_TYPE_U8 || tensor.type == BERTH_TYPE_I8;
    const uint32_t limit = is_byte ? 256 : port.index_limit();
    for (uint64_t i = 0, count = ElementCount(tensor); i < count; ++i) {
      std::byte* element = &input[port.offset() + i * bytes];
      if (tensor.type == BERTH_TYPE_F32 || tensor.type == BERTH_TYPE_F16) {
        const float value = Draw(random);
        EncodeRow(tensor.type, std::array{is_positive ? 0.5F + value / 4 : value}, element);
      } else {
        const uint64_t value = limit != 0 ? random() % limit : 1;
        std::memcpy(element, &value, bytes);
      }
    }
  }
  return input;
}

bool Multiplies(const Command& command) {
  return command.op == BERTH_OP_MATMUL || command.op == BERTH_OP_CONVOLUTION;
}

bool Applies(const Command& command, std::initializer_list<uint32_t> functions) {
  return (command.op == BERTH_OP_ELEMENTWISE || command.op == BERTH_OP_CONVOLUTION) &&
         std::ranges::count(functions, command.attributes[BERTH_FUNCTION]) > 0;
}

bool Quantizes(const Command& command) {
  return Applies(command, {BERTH_FUNCTION_QUANTIZE}) ||
         (command.op == BERTH_OP_CONVOLUTION && command.has(BERTH_CONVOLUTION_QUANTIZATION));
}

// Whether the smallest change of a real input can change a result by much.
bool Jumps(const Command& command) {
  return command.tensor(1).type == BERTH_TYPE_F32 &&
         (command.op == BERTH_OP_CAST || command.op == BERTH_OP_TOP_K || Quantizes(command) ||
          Applies(command, {BERTH_FUNCTION_SIGN, BERTH_FUNCTION_FLOOR, BERTH_FUNCTION_CEIL,
                            BERTH_FUNCTION_ROUND, BERTH_FUNCTION_REMAINDER, BERTH_FUNCTION_EQUAL,
                            BERTH_FUNCTION_LESS, BERTH_FUNCTION_LESS_EQUAL}));
}

// Somewhat more than a healthy driver's relative error in this command.
float NoiseOf(const Command& command) {
  if (command.op == BERTH_OP_COPY || command.op == BERTH_OP_TAKE || command.op == BERTH_OP_TOP_K ||
      command.op == BERTH_OP_CAST)
    return 0;
  const uint32_t type = Multiplies(command) ? KernelType(command) : uint32_t{BERTH_TYPE_F32};
  return type == BERTH_TYPE_F32 || type == BERTH_TYPE_I8 ? 2e-5F : 2e-2F;
}

// Adds noise to the real results, but for whole numbers, which any driver gets exactly.
void Disturb(const Command& command, const Regions& regions, float sign, std::mt19937& random) {
  const float noise = sign * NoiseOf(command);
  for (size_t i = 0; noise != 0 && i < command.operands.size(); ++i) {
    const berth_operand& result = command.operands[i];
    if ((ResultMask(command.op) >> i & 1) == 0 || result.tensor.type != BERTH_TYPE_F32) continue;
    for (float& x : std::span(regions.Find<float>(result), ElementCount(result.tensor))) {
      const float factor = 1 + noise * Draw(random);
      if (x != std::round(x)) x *= factor;
    }
  }
}

// Returns the output region. Runs with opposite signs have opposite noise, so a tie that is nearer
// than the noise falls differently in one of them.
absl::StatusOr<Region> Run(const CalbinWriter& calbin, std::span<const Command> commands,
                           Region input, float sign) {
  const RegionSizes sizes =
      RegionSizesOf(calbin.manifest().programs(0), calbin.manifest().chips(0));
  Region workspace(sizes.workspace);
  Region output(sizes.output);
  const Regions regions = {workspace.data(), input.data(), output.data()};
  reference::Interpreter interpreter(ParametersOf(calbin), /*kv_page_count=*/0);
  std::mt19937 random(1);
  for (const Command& command : commands) {
    BERTH_RETURN_IF_ERROR(CheckCommand(command, sizes));
    BERTH_RETURN_IF_ERROR(interpreter.Run(command, regions));
    Disturb(command, regions, sign, random);
  }
  return output;
}

// How many of the output's first elements all runs have finite, or for other types than f32 equal.
uint64_t SteadyElements(const manifest::Port& port, std::span<const Region> runs) {
  const berth_tensor tensor = FromManifest(port.tensor());
  const uint32_t bytes = FindElementType(tensor.type)->block_bytes;
  const auto is_steady = [&](uint64_t index, const Region& run) {
    const uint64_t offset = port.offset() + index * bytes;
    float real = 0;
    if (tensor.type == BERTH_TYPE_F32 || tensor.type == BERTH_TYPE_F16)
      DecodeRow(tensor.type, &run[offset], {&real, 1});
    return std::isfinite(real) && (tensor.type == BERTH_TYPE_F32 ||
                                   std::memcmp(&run[offset], &runs[0][offset], bytes) == 0);
  };
  uint64_t count = 0;
  while (count < std::min(ElementCount(tensor), kExpectedElements) &&
         std::ranges::all_of(runs, [&](const Region& run) { return is_steady(count, run); }))
    ++count;
  return count;
}

absl::Status FillGolden(uint32_t weight_type, const CalbinWriter& whole, bool has_positive_input,
                        manifest::GoldenStep& golden, CalbinWriter& output) {
  const manifest::Program& program = whole.manifest().programs(0);
  std::vector<Command> commands;
  uint64_t products = 0;
  for (const manifest::Command& stored : program.segments(0).streams(0).commands()) {
    const Command& command = commands.emplace_back(FromManifest(stored));
    if (!Multiplies(command)) continue;
    products += ElementCount(command.tensor(BERTH_MATMUL_OUT)) *
                RowLength(command.tensor(BERTH_MATMUL_WEIGHT));
  }
  std::vector<float> signs = {0};
  const bool may_jump = std::ranges::any_of(commands, Jumps);
  if (may_jump || products < kCheapProducts || weight_type != BERTH_TYPE_F32) signs.push_back(1);
  if (may_jump) signs.push_back(-1);
  const Region input = SeededInput(program, has_positive_input);
  std::vector<Region> runs;
  for (const float sign : signs) {
    BERTH_ASSIGN_OR_RETURN(runs.emplace_back(), Run(whole, commands, input, sign));
  }

  const bool is_coarse = weight_type != BERTH_TYPE_F32 || std::ranges::any_of(commands, Quantizes);
  golden.set_input(input.data(), input.size());
  for (int i = 0; i < program.outputs_size(); ++i) {
    const manifest::Port& port = program.outputs(i);
    const uint64_t bytes =
        SteadyElements(port, runs) * FindElementType(port.tensor().type())->block_bytes;
    const auto start_of = [&](const Region& run) {
      return Bytes(run).subspan(port.offset(), bytes);
    };
    double tolerance = 0;
    for (size_t run = 0; port.tensor().type() == BERTH_TYPE_F32 && run < runs.size(); ++run) {
      const double error = RelativeError(ViewAs<float>(start_of(runs[run])),
                                         ViewAs<float>(start_of(runs[0])), /*ignore_offset=*/false);
      tolerance = std::max({tolerance, is_coarse ? 0.05 : 1e-3, 4 * error});
    }
    if (bytes == 0 || tolerance > kWidestTolerance) continue;
    manifest::Expectation& expectation = *golden.add_expectations();
    expectation.set_output(i);
    expectation.set_tolerance(tolerance);
    expectation.set_section(output.BeginSection(absl::StrCat("golden output ", i)));
    BERTH_RETURN_IF_ERROR(output.Append(start_of(runs[0])));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status AddTensorGolden(uint32_t weight_type, const CalbinWriter& whole,
                             CalbinWriter& output) {
  manifest::GoldenStep& golden = *output.manifest().add_golden();
  BERTH_RETURN_IF_ERROR(
      FillGolden(weight_type, whole, /*has_positive_input=*/false, golden, output));
  if (!golden.expectations().empty()) return absl::OkStatus();
  // A logarithm or a root of a negative input has left nothing to expect, and any chip would pass.
  return FillGolden(weight_type, whole, /*has_positive_input=*/true, golden, output);
}

}  // namespace berth
