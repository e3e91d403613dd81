// How much arithmetic and memory traffic a command needs, whatever chip runs it.

#ifndef BERTH_KERNELS_WORK_H_
#define BERTH_KERNELS_WORK_H_

#include <cstddef>

#include "kernels/regions.h"

namespace berth {

struct Work {
  double operations = 0;  // A multiply and an add count as two. Only those of products are counted.
  double bytes = 0;       // Of chip memory, if each operand is read or written once.
};

// For the rows, lengths and choices of experts that `regions` holds now.
Work WorkOf(const Command& command, const Regions& regions, const PageCounts& kv_page_counts);

// For those who estimate a program's work without running it. Call it before WorkOf() for each
// command in turn. It fills in the indices that the chip would have computed.
void AssumeIndices(const Command& command, const Regions& regions);

}  // namespace berth

#endif  // BERTH_KERNELS_WORK_H_
