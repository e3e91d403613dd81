#include "compiler/golden.h"

#include <algorithm>
#include <future>
#include <vector>

#include "base/status.h"
#include "calbin/conversions.h"
#include "calbin/state_groups.h"
#include "kernels/reference/rounded.h"
#include "kernels/relative_error.h"
#include "kernels/tensor.h"
#include "text/sampler.h"

namespace berth {
namespace {

// The reference multiplies the stored weights by exact activations, and a driver may
// round those. Models differ tenfold in how much that moves their outputs, so the
// compiler measures it, and leaves room for a few times as much.
double ToleranceFor(uint32_t weight_type, double rounding_error) {
  if (weight_type == BERTH_TYPE_F32) return 1e-3;
  const double least = FindElementType(weight_type)->block_length == 1 ? 0.03 : 0.1;
  return std::clamp(3 * rounding_error, least, 0.9);
}

// Runs a one-chip calbin's programs through the reference interpreter, in order.
class Runner {
 public:
  enum class Activations { kExact, kRounded };

  Runner(const CalbinWriter& calbin, Activations activations)
      : manifest_(calbin.manifest()),
        activations_(activations),
        interpreter_(ParametersOf(calbin), kLongGoldenPages) {}

  // Returns the output region.
  absl::StatusOr<std::vector<std::byte>> Run(GoldenInput step) {
    const manifest::Program& program = manifest_.programs(step.program);
    const RegionSizes sizes = RegionSizesOf(program, manifest_.chips(0));
    std::vector<std::byte> workspace(sizes.workspace);
    std::vector<std::byte> output(sizes.output);
    const Regions regions = {workspace.data(), step.input.data(), output.data()};
    for (const manifest::Command& stored : program.segments(0).streams(0).commands()) {
      const Command command = FromManifest(stored);
      BERTH_RETURN_IF_ERROR(CheckCommand(command, sizes));
      BERTH_RETURN_IF_ERROR(activations_ == Activations::kRounded
                                ? reference::RunRounded(interpreter_, command, regions)
                                : interpreter_.Run(command, regions));
    }
    return output;
  }

 private:
  const manifest::Manifest& manifest_;
  Activations activations_;
  reference::Interpreter interpreter_;
};

// The only lane's logits, or the first token's state.
std::span<const float> FirstRow(const manifest::Port& port, Bytes output) {
  return ViewAs<float>(output.subspan(port.offset(), RowBytes(FromManifest(port.tensor()))));
}

}  // namespace

reference::ParameterReader ParametersOf(const CalbinWriter& calbin) {
  return [&calbin](uint64_t id, uint64_t offset, MutableBytes out) {
    const std::vector<uint32_t> sections =
        SectionsOf(calbin.manifest().chips(0).parameters(static_cast<int>(id)));
    const uint64_t size = calbin.manifest().sections(static_cast<int>(sections[0])).size();
    return calbin.ReadBack(sections[offset / size], offset % size, out);
  };
}

absl::Status AddGolden(std::span<const GoldenInput> steps, uint32_t weight_type,
                       const CalbinWriter& whole, CalbinWriter& output) {
  const manifest::Manifest& manifest = whole.manifest();
  Runner exact(whole, Runner::Activations::kExact);
  Runner rounding(whole, Runner::Activations::kRounded);
  for (const GoldenInput& step : steps) {
    std::future<absl::StatusOr<std::vector<std::byte>>> other;
    if (weight_type != BERTH_TYPE_F32)
      other = std::async(std::launch::async, &Runner::Run, &rounding, step);
    BERTH_ASSIGN_OR_RETURN(const std::vector<std::byte> results, exact.Run(step));
    BERTH_ASSIGN_OR_RETURN(const std::vector<std::byte> rounded,
                           other.valid() ? other.get() : results);
    const manifest::Program& program = manifest.programs(step.program);
    for (const manifest::Port& port : program.outputs()) {
      if (AllFinite(FirstRow(port, results)) && AllFinite(FirstRow(port, rounded))) continue;
      return Invalid("the model's ", port.name(),
                     " are not finite. Try wider --weights, such as f32.");
    }

    manifest::GoldenStep& golden =
        step.is_long ? *output.manifest().add_long_golden() : *output.manifest().add_golden();
    golden.set_program(step.program);
    golden.set_input(step.input.data(), step.input.size());
    for (int i = 0; i < program.outputs_size(); ++i) {
      const manifest::Port& port = program.outputs(i);
      manifest::Expectation& expectation = *golden.add_expectations();
      expectation.set_output(i);
      expectation.set_section(
          output.BeginSection(absl::StrCat("golden ", program.name(), " ", port.name())));
      expectation.set_ignore_offset(port.name() == "logits");
      expectation.set_tolerance(
          ToleranceFor(weight_type, RelativeError(FirstRow(port, rounded), FirstRow(port, results),
                                                  expectation.ignore_offset())));
      BERTH_RETURN_IF_ERROR(output.Append(AsBytes(FirstRow(port, results))));
    }
  }
  return absl::OkStatus();
}

}  // namespace berth
