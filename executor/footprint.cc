#include "executor/footprint.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "base/status.h"
#include "base/utf8.h"
#include "calbin/conversions.h"
#include "calbin/state_groups.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// Empty unless the calbin was compiled with a fallback. That driver could often run all of it, and
// would then take the target's place unnoticed.
std::string_view TargetOfSplit(const manifest::Manifest& manifest) {
  const auto value_of = [&](std::string_view key) -> std::string_view {
    const auto found = std::ranges::find(manifest.properties(), key, &manifest::Property::key);
    return found != manifest.properties().end() ? found->value() : std::string_view();
  };
  return value_of("fallback").empty() ? "" : value_of("target");
}

}  // namespace

absl::StatusOr<Footprint> Footprint::Measure(const Calbin& calbin, int logical_chip,
                                             const Chip& chip, uint32_t kv_pages,
                                             uint32_t most_slots) {
  const manifest::Manifest& manifest = calbin.manifest();
  Driver& driver = *chip.driver;
  if (const std::string_view target = TargetOfSplit(manifest);
      logical_chip == 0 && !target.empty() && target != driver.name())
    return Unimplemented("its first chip must be one of the driver ", Quoted(target));
  const uint64_t alignment = chip.info().alignment;
  const auto aligned = [&](uint64_t bytes) {
    return RoundUp(std::min(bytes, kSaturated / 2), alignment);
  };
  Footprint result = {.slots = std::clamp(chip.info().max_jobs_in_flight, 1U, most_slots)};
  for (const manifest::Program& program : manifest.programs()) {
    int own_segments = 0;
    result.input_bytes = std::max(result.input_bytes, aligned(program.input_bytes()));
    result.output_bytes = std::max(result.output_bytes, aligned(program.output_bytes()));
    for (const manifest::Segment& segment : program.segments()) {
      if (IsEmpty(segment.streams(logical_chip))) continue;
      // Another job between two segments would overwrite the workspace.
      if (++own_segments > 1) result.slots = 1;
      BERTH_ASSIGN_OR_RETURN(const ProgramImage image,
                             ImageOf(calbin, program, segment, logical_chip));
      BERTH_ASSIGN_OR_RETURN(const berth_program_size size,
                             driver.MeasureProgram(chip.index, image));
      result.workspace_bytes = std::max(result.workspace_bytes, aligned(size.workspace_bytes));
      result.code_bytes = SaturatingAdd(result.code_bytes, aligned(size.code_bytes));
    }
  }
  for (const manifest::Parameter& parameter : manifest.chips(logical_chip).parameters()) {
    BERTH_ASSIGN_OR_RETURN(
        const uint64_t bytes,
        driver.MeasureTensor(chip.index, BERTH_SPACE_PARAMETER, FromManifest(parameter.tensor())));
    result.parameter_bytes.push_back(aligned(bytes));
  }
  for (int id = 0;
       const uint32_t pages : PagesById(manifest, manifest.chips(logical_chip), kv_pages)) {
    const berth_operand page = KvOperand(manifest.chips(logical_chip), id++);
    BERTH_ASSIGN_OR_RETURN(const uint64_t bytes,
                           driver.MeasureTensor(chip.index, page.space, page.tensor));
    result.kv_bytes.push_back(aligned(SaturatingMultiply(bytes, pages)));
  }
  return result;
}

uint64_t Footprint::total_bytes() const {
  uint64_t total = 0;
  for (const std::vector<uint64_t>& sizes :
       {parameter_bytes,
        kv_bytes,
        {workspace_bytes, slots * (input_bytes + output_bytes), code_bytes}}) {
    total = std::accumulate(sizes.begin(), sizes.end(), total, SaturatingAdd);
  }
  return total;
}

absl::StatusOr<ProgramImage> ImageOf(const Calbin& calbin, const manifest::Program& program,
                                     const manifest::Segment& segment, int logical_chip) {
  const manifest::Stream& stream = segment.streams(logical_chip);
  ProgramImage image = {.name = program.name(),
                        .regions = RegionSizesOf(program, calbin.manifest().chips(logical_chip))};
  for (const manifest::Command& command : stream.commands()) {
    image.commands.push_back(FromManifest(command));
  }
  if (stream.has_native_section()) {
    BERTH_ASSIGN_OR_RETURN(image.native_binary, calbin.ReadSection(stream.native_section()));
  }
  return image;
}

}  // namespace berth
