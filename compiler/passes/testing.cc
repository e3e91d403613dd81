#include "compiler/passes/testing.h"

#include <cstring>
#include <deque>
#include <random>

#include "absl/strings/str_join.h"
#include "base/hash.h"
#include "base/status.h"
#include "base/testing.h"
#include "calbin/conversions.h"
#include "compiler/emit/emit.h"
#include "compiler/passes/passes.h"
#include "kernels/reference/interpreter.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

std::string BytesOf(const Constant& constant) {
  if (constant.read) return Must(constant.read());
  std::string bytes;
  for (const Slice& slice : constant.slices) {
    const std::vector<float> all =
        ValuesNamed(slice.tensor, size_t{slice.tensor_rows} * slice.tensor_columns);
    for (size_t row = slice.first_row; row < slice.first_row + slice.rows; ++row)
      bytes.append(
          reinterpret_cast<const char*>(&all[row * slice.tensor_columns + slice.first_column]),
          slice.columns * sizeof(float));
  }
  return bytes;
}

struct ReferenceChip {
  ReferenceChip(const std::vector<Recipe>& recipes, const RegionSizes& sizes)
      : sizes(sizes),
        workspace(sizes.workspace, std::byte{0xFF}),
        output(sizes.output, std::byte{0xFF}),
        interpreter(
            [this](uint64_t id, uint64_t offset, MutableBytes out) {
              std::memcpy(out.data(), &parameters[id][offset], out.size());
              return absl::OkStatus();
            },
            /*kv_page_count=*/1) {
    for (const Recipe& recipe : recipes) parameters.push_back(BytesOf(*recipe.constant));
  }

  RegionSizes sizes;
  std::vector<std::byte> workspace;
  std::vector<std::byte> output;
  std::vector<std::string> parameters;
  reference::Interpreter interpreter;
};

// Every chip runs up to its next collective, and then all run that.
void RunSegment(const manifest::Segment& segment, std::deque<ReferenceChip>& chips,
                std::byte* input) {
  std::vector<int> next(chips.size());
  for (std::vector<const float*> parts;;) {
    std::vector<const float*> waiting;
    for (int i = 0; ReferenceChip& chip : chips) {
      const Regions regions = {chip.workspace.data(), input, chip.output.data(), parts};
      const auto& commands = segment.streams(i).commands();
      for (bool may_meet = !parts.empty(); next[i] < commands.size(); ++next[i]) {
        const Command command = FromManifest(commands[next[i]]);
        CHECK_OK(CheckCommand(command, chip.sizes));
        if (berth_find_op(command.op)->collective && !std::exchange(may_meet, false)) {
          waiting.push_back(regions.Find<float>(command.operands[1]));
          break;
        }
        CHECK_OK(chip.interpreter.Run(command, regions));
        if (berth_find_op(command.op)->collective) {
          ++next[i];
          break;
        }
      }
      ++i;
    }
    if (parts.empty() && waiting.empty()) return;
    parts = waiting;
  }
}

}  // namespace

std::vector<float> ValuesNamed(const std::string& name, size_t count) {
  std::mt19937_64 random(Hash64(AsBytes(name)));
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return values;
}

std::vector<float> RunOnReference(Graph graph, const IntegerInputs& inputs) {
  manifest::Manifest manifest;
  const auto recipes =
      Must(EmitPrograms(std::vector{ProgramGraphs{Must(Lower(std::move(graph)))}}, manifest));
  const manifest::Program& program = manifest.programs(0);
  std::vector<std::byte> input(program.input_bytes());
  for (const manifest::Port& port : program.inputs()) {
    std::byte* to = &input[port.offset()];
    if (port.tensor().type() == BERTH_TYPE_F32)
      std::ranges::copy(
          AsBytes(ValuesNamed(port.name(), ElementCount(FromManifest(port.tensor())))), to);
    if (inputs.contains(port.name())) std::ranges::copy(AsBytes(inputs.at(port.name())), to);
  }
  std::deque<ReferenceChip> chips;
  for (size_t i = 0; const manifest::Chip& chip : manifest.chips())
    chips.emplace_back(recipes[i++], RegionSizesOf(program, chip));
  std::vector<std::byte> host(program.output_bytes());
  for (const manifest::Segment& segment : program.segments()) {
    for (int i = 0; ReferenceChip& chip : chips) {
      for (const manifest::Handoff& box : segment.streams(i++).receives())
        std::memcpy(&chip.output[box.offset()], &host[box.offset()], box.size());
    }
    RunSegment(segment, chips, input.data());
    for (int i = 0; ReferenceChip& chip : chips) {
      for (const manifest::Handoff& box : segment.streams(i++).sends())
        std::memcpy(&host[box.offset()], &chip.output[box.offset()], box.size());
    }
  }
  std::vector<float> results;
  for (const manifest::Port& port : program.outputs()) {
    const auto values =
        ViewAs<float>(Bytes(chips[port.chip()].output)
                          .subspan(port.offset(), TensorBytes(FromManifest(port.tensor()))));
    results.insert(results.end(), values.begin(), values.end());
  }
  return results;
}

std::string OpsOf(const Graph& graph, uint32_t chip) {
  std::vector<std::string_view> names;
  for (const Node& node : graph.nodes) {
    if (node.place.chip == chip && node.op != kReshape) names.push_back(OpName(node.op));
  }
  return absl::StrJoin(names, " ");
}

DriverTarget DriverWithout(std::set<uint32_t> ops) {
  return {"some", [ops = std::move(ops)](const Command& command) {
            return ops.contains(command.op) ? Unimplemented("it lacks ", OpName(command.op))
                                            : absl::OkStatus();
          }};
}

}  // namespace berth
