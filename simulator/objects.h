// The simulator's side of the ABI's opaque objects.

#ifndef BERTH_SIMULATOR_OBJECTS_H_
#define BERTH_SIMULATOR_OBJECTS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "base/mapping.h"
#include "driver_shim/abi.h"
#include "kernels/cpu/kernels.h"

namespace berth::sim {

// Where and when an object was made. A reset that loses the chip's memory starts a
// new epoch, and makes the objects of earlier ones stale.
struct Origin {
  uint32_t chip = 0;
  uint64_t epoch = 0;
};

struct Copy {
  Bytes from;
  MutableBytes to;
};

// One chip's part of a plan, with every address resolved.
struct BoundPart {
  Origin origin;
  const berth_program* program = nullptr;
  std::vector<std::byte*> parameters;
  std::vector<std::byte*> kv;
  std::vector<uint32_t> kv_page_counts;
  cpu::Bindings bindings;
  std::vector<Copy> uploads;
  std::vector<Copy> downloads;
  // Of the latest job, while timing is on. The engine writes it while a job is in flight.
  mutable std::optional<std::vector<uint64_t>> command_ns;
};

}  // namespace berth::sim

struct berth_memory {
  berth::sim::Origin origin;
  berth::Mapping mapping;
  uint64_t address = 0;  // On its chip. It lies above all that was allocated when it was.
};

struct berth_host_memory {
  uint32_t chip;
  berth::MutableBytes bytes;
};

struct berth_program {
  berth::sim::Origin origin;
  berth::ProgramImage image;
  uint64_t workspace_bytes;  // With the kernels' scratch.
};

struct berth_plan {
  std::vector<berth::sim::BoundPart> parts;
};

#endif  // BERTH_SIMULATOR_OBJECTS_H_
