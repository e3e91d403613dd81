#ifndef BERTH_EXECUTOR_SINGLE_COMMANDS_H_
#define BERTH_EXECUTOR_SINGLE_COMMANDS_H_

#include "proto/manifest.pb.h"

namespace berth {

// The same program, with a segment for each command, so that the host can watch or time each. A
// collective shares one with its peers. It has no helper. `whole` must have no native stream.
manifest::Program WithOneCommandInEachSegment(const manifest::Program& whole);

}  // namespace berth

#endif  // BERTH_EXECUTOR_SINGLE_COMMANDS_H_
