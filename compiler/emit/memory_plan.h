// Decides where a graph's values lie, and what the host must pass between chips.

#ifndef BERTH_COMPILER_EMIT_MEMORY_PLAN_H_
#define BERTH_COMPILER_EMIT_MEMORY_PLAN_H_

#include <cstdint>
#include <map>
#include <vector>

#include "compiler/graph/graph.h"

namespace berth {

struct MemoryPlan {
  struct Location {
    uint32_t space = BERTH_SPACE_NONE;  // Stays so for a constant and for KV pages.
    uint64_t offset = 0;
    uint32_t chip = 0;  // Where it is computed.
  };

  // Bytes of the output region that one chip sends after a segment, and another receives before
  // one.
  struct Crossing {
    uint64_t offset = 0;
    uint64_t size = 0;
    Place from;
    Place to;
  };

  std::vector<Location> locations;  // By value.
  std::vector<Crossing> crossings;
  uint64_t input_bytes = 0;
  uint64_t output_bytes = 0;
  std::map<uint32_t, uint64_t> workspace_bytes;  // By chip.
};

// Ports come first in their regions, in order. Values that are never alive together share bytes.
// A reshape lies in its input, and the parts of a join lie in its result where they can. The graph
// has been through Lower(), and each chip's nodes are in the order of their segments.
//
// With `has_helper`, a segment of chip 1 may run until the second segment of chip 0 after it
// starts.
MemoryPlan PlanMemory(const Graph& graph, bool has_helper);

}  // namespace berth

#endif  // BERTH_COMPILER_EMIT_MEMORY_PLAN_H_
