#include "executor/single_commands.h"

#include <vector>

#include "abi/op_table.h"

namespace berth {

manifest::Program WithOneCommandInEachSegment(const manifest::Program& whole) {
  manifest::Program program = whole;
  program.clear_segments();
  program.clear_assists();
  for (const manifest::Segment& segment : whole.segments()) {
    const int chips = segment.streams_size();
    const auto add_segment = [&] {
      manifest::Segment* added = program.add_segments();
      while (added->streams_size() < chips) added->add_streams();
      return added;
    };
    std::vector<int> next(chips);
    const auto move_next = [&](int chip, manifest::Segment* to) {
      const manifest::Stream& from = segment.streams(chip);
      manifest::Stream& stream = *to->mutable_streams(chip);
      if (next[chip] == 0) *stream.mutable_receives() = from.receives();
      *stream.add_commands() = from.commands(next[chip]++);
      if (next[chip] == from.commands_size()) *stream.mutable_sends() = from.sends();
    };
    for (bool has_collective = true; has_collective;) {
      for (int chip = 0; chip < chips; ++chip) {
        const auto& commands = segment.streams(chip).commands();
        while (next[chip] < commands.size() &&
               !berth_find_op(commands[next[chip]].op())->collective)
          move_next(chip, add_segment());
        has_collective = next[chip] < commands.size();
      }
      manifest::Segment* shared = has_collective ? add_segment() : nullptr;
      for (int chip = 0; has_collective && chip < chips; ++chip) move_next(chip, shared);
    }
  }
  return program;
}

}  // namespace berth
