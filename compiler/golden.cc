#include "compiler/golden.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/status.h"
#include "calbin/conversions.h"
#include "calbin/decoder.h"
#include "kernels/reference/interpreter.h"
#include "kernels/tensor.h"
#include "text/sampler.h"

namespace berth {
namespace {

struct Step {
  int program;
  std::vector<std::byte> input;
};

// The reference multiplies the stored weights by exact activations. A driver may
// round those to the weights' kind of number, and the tolerance leaves room for it.
double ToleranceFor(uint32_t weight_type) {
  if (weight_type == BERTH_TYPE_F32) return 1e-3;
  return weight_type == BERTH_TYPE_BF16 ? 0.08 : 0.2;
}

// Each in the first program that is large enough, which is the smallest.
std::vector<Step> DecoderSteps(const manifest::Manifest& manifest,
                               std::span<const int32_t> tokens) {
  constexpr std::array<int32_t, 1> kPages = {0};
  const size_t prompt = tokens.size() - 1;
  std::vector<Step> steps;
  for (const LaneInput& lane : {LaneInput{tokens.first(prompt), 0, kPages},
                                LaneInput{tokens.last(1), static_cast<int32_t>(prompt), kPages}}) {
    int index = 0;
    while (DecoderProgram::Find(manifest, index)->shape().tokens < lane.tokens.size()) ++index;
    steps.push_back({index, std::vector<std::byte>(manifest.programs(index).input_bytes())});
    DecoderProgram::Find(manifest, index)->WriteInput({&lane, 1}, steps.back().input);
  }
  return steps;
}

std::vector<Step> EncoderSteps(const manifest::Manifest& manifest,
                               std::span<const int32_t> tokens) {
  const manifest::Program& program = manifest.programs(0);
  std::vector<std::byte> input(program.input_bytes());
  const auto port = [&](int index) {
    return MutableViewAs<int32_t>(std::span(input).subspan(program.inputs(index).offset())).begin();
  };
  std::ranges::copy(tokens, port(0));
  std::fill_n(port(1), tokens.size(), 1);  // The mask.
  return {{0, std::move(input)}};
}

}  // namespace

absl::Status AddGolden(std::span<const int32_t> tokens, uint32_t weight_type,
                       const CalbinWriter& whole, CalbinWriter& output) {
  const manifest::Manifest& manifest = whole.manifest();
  const manifest::Chip& chip = manifest.chips(0);
  reference::Interpreter interpreter(
      [&](uint64_t id, uint64_t offset, MutableBytes out) {
        return whole.ReadBack(chip.parameters(static_cast<int>(id)).section(), offset, out);
      },
      /*kv_page_count=*/1);

  for (Step& step :
       manifest.has_decoder() ? DecoderSteps(manifest, tokens) : EncoderSteps(manifest, tokens)) {
    const manifest::Program& program = manifest.programs(step.program);
    const RegionSizes sizes = RegionSizesOf(program, chip);
    std::vector<std::byte> workspace(sizes.workspace);
    std::vector<std::byte> results(sizes.output);
    for (const manifest::Command& stored : program.segments(0).streams(0).commands()) {
      const Command command = FromManifest(stored);
      BERTH_RETURN_IF_ERROR(CheckCommand(command, sizes));
      BERTH_RETURN_IF_ERROR(
          interpreter.Run(command, {workspace.data(), step.input.data(), results.data()}));
    }

    manifest::GoldenStep& golden = *output.manifest().add_golden();
    golden.set_program(step.program);
    golden.set_input(step.input.data(), step.input.size());
    for (int i = 0; i < program.outputs_size(); ++i) {
      // The first row of each: the only lane's logits, or the first token's state.
      const manifest::Port& port = program.outputs(i);
      const Bytes expected =
          std::span(results).subspan(port.offset(), RowBytes(FromManifest(port.tensor())));
      if (!AllFinite(ViewAs<float>(expected))) {
        return Invalid("the model's ", port.name(),
                       " are not finite. Try wider --weights, such as f32.");
      }
      manifest::Expectation& expectation = *golden.add_expectations();
      expectation.set_output(i);
      expectation.set_section(
          output.BeginSection(absl::StrCat("golden ", program.name(), " ", port.name())));
      expectation.set_tolerance(ToleranceFor(weight_type));
      expectation.set_ignore_offset(manifest.has_decoder());
      BERTH_RETURN_IF_ERROR(output.Append(expected));
    }
  }
  return absl::OkStatus();
}

}  // namespace berth
