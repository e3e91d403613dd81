#include "compiler/golden.h"

#include <array>
#include <vector>

#include "base/status.h"
#include "calbin/conversions.h"
#include "calbin/decoder.h"
#include "kernels/reference/interpreter.h"
#include "text/sampler.h"

namespace berth {
namespace {

// The reference multiplies the stored weights by exact activations. A driver may
// round those to the weights' kind of number, and the tolerance leaves room for it.
double ToleranceFor(uint32_t weight_type) {
  if (weight_type == BERTH_TYPE_F32) return 1e-3;
  return weight_type == BERTH_TYPE_BF16 ? 0.08 : 0.2;
}

// The first that takes as many tokens, which is the smallest.
absl::StatusOr<DecoderProgram> ProgramFor(const manifest::Manifest& manifest, size_t tokens) {
  for (int i = 0; i < manifest.programs_size(); ++i) {
    BERTH_ASSIGN_OR_RETURN(const DecoderProgram program, DecoderProgram::Find(manifest, i));
    if (program.shape().tokens >= tokens) return program;
  }
  return absl::InternalError("no program fits the golden");
}

}  // namespace

absl::Status AddDecoderGolden(std::span<const int32_t> tokens, uint32_t weight_type,
                              CalbinWriter& writer) {
  manifest::Manifest& manifest = writer.manifest();
  const manifest::Chip& chip = manifest.chips(0);
  reference::Interpreter interpreter(
      [&](uint64_t id, uint64_t offset, MutableBytes out) {
        return writer.ReadBack(chip.parameters(static_cast<int>(id)).section(), offset, out);
      },
      /*kv_page_count=*/1);

  constexpr std::array<int32_t, 1> kPages = {0};
  const size_t prompt = tokens.size() - 1;
  for (const LaneInput& lane : {LaneInput{tokens.first(prompt), 0, kPages},
                                LaneInput{tokens.last(1), static_cast<int32_t>(prompt), kPages}}) {
    BERTH_ASSIGN_OR_RETURN(const DecoderProgram ports, ProgramFor(manifest, lane.tokens.size()));
    const manifest::Program& program = manifest.programs(ports.index());
    const RegionSizes sizes = RegionSizesOf(program, chip);
    std::vector<std::byte> workspace(sizes.workspace);
    std::vector<std::byte> input(sizes.input);
    std::vector<std::byte> output(sizes.output);
    ports.WriteInput({&lane, 1}, input);
    for (const manifest::Command& stored : program.segments(0).streams(0).commands()) {
      const Command command = FromManifest(stored);
      BERTH_RETURN_IF_ERROR(CheckCommand(command, sizes));
      BERTH_RETURN_IF_ERROR(
          interpreter.Run(command, {workspace.data(), input.data(), output.data()}));
    }
    const std::span<const float> logits = ports.Logits(output, 0);
    if (!AllFinite(logits)) {
      return Invalid("the model's logits are not finite. Try wider --weights, such as f32.");
    }

    manifest::GoldenStep& step = *manifest.add_golden();
    step.set_program(ports.index());
    step.set_input(input.data(), input.size());
    manifest::Expectation& expectation = *step.add_expectations();
    expectation.set_section(writer.BeginSection("golden " + program.name()));
    expectation.set_tolerance(ToleranceFor(weight_type));
    expectation.set_ignore_offset(true);
    BERTH_RETURN_IF_ERROR(writer.Append(AsBytes(logits)));
  }
  return absl::OkStatus();
}

}  // namespace berth
