// Joins the collectives of the chips that share a plan. source/collectives.inc has the protocol.

#ifndef BERTH_KERNELS_GPU_COLLECTIVES_H_
#define BERTH_KERNELS_GPU_COLLECTIVES_H_

#include <span>

#include "kernels/gpu/dispatch.h"

namespace berth::gpu {

inline constexpr uint64_t kFlagBytes =
    sizeof(uint32_t) * (kFirstFlag + kMostLinkedChips * kLinkGroups);

// One chip's part of a plan, and the addresses that it meets the others through.
struct LinkedPart {
  std::span<Dispatch> dispatches;
  uint64_t flags;       // kFlagBytes on the device.
  uint64_t host_words;  // kFirstMeeting, kAbort and kGaveUp, in the host's memory.
  uint64_t waits;       // A word there that changes while the chip waits.
};

// Fills in the collectives' tables, and returns the number of meetings in a job. It is
// kInvalidArgument unless all parts have the same collectives.
absl::StatusOr<uint32_t> LinkCollectives(std::span<const LinkedPart> parts);

}  // namespace berth::gpu

#endif  // BERTH_KERNELS_GPU_COLLECTIVES_H_
