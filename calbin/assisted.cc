#include "calbin/assisted.h"

#include "base/status.h"
#include "calbin/verifier.h"

namespace berth {

absl::StatusOr<Assisted> Assisted::Unfold(const manifest::Manifest& manifest) {
  Assisted result = {.primary = manifest};
  *result.helper.mutable_sections() = manifest.sections();
  *result.helper.add_chips() = manifest.helper();
  for (int index = 0; index < manifest.programs_size(); ++index) {
    const manifest::Program& program = manifest.programs(index);
    for (int way = 0; way < program.assists_size(); ++way) {
      result.ways.push_back(
          {index, way, result.primary.programs_size(), result.helper.programs_size()});
      manifest::Program& own = *result.primary.add_programs() = program;
      own.clear_assists();
      *own.mutable_segments() = program.assists(way).primary();
      for (const manifest::Segment& segment : program.assists(way).helper()) {
        manifest::Program& step = *result.helper.add_programs();
        step.set_name(program.name());
        step.set_input_bytes(kPortAlignment);
        step.set_output_bytes(program.output_bytes());
        *step.add_segments() = segment;
      }
    }
  }
  if (result.ways.empty())
    return Invalid("it cannot have a helper, since it was compiled without --assist");
  return result;
}

}  // namespace berth
