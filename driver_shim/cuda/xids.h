// What NVIDIA's Xid errors and recovery actions mean for a card, after its Xid catalogue.

#ifndef BERTH_DRIVER_SHIM_CUDA_XIDS_H_
#define BERTH_DRIVER_SHIM_CUDA_XIDS_H_

#include <algorithm>
#include <cstdint>
#include <initializer_list>

namespace berth::cuda {

// From the least to the most drastic.
enum class Remedy {
  kNone,       // Some program's own fault, on a card that is well. If it was ours, CUDA says so.
  kNote,       // The card has dealt with it.
  kNewWorker,  // What was on the card may be damaged.
  kGpuReset,
  kReboot,
};

inline Remedy RemedyForXid(uint64_t xid) {
  const auto is_among = [&](std::initializer_list<uint64_t> xids) {
    return std::ranges::count(xids, xid) > 0;
  };
  if (is_among({13, 31, 43, 45, 68})) return Remedy::kNone;
  // 154 says that the recovery action has changed, which is read apart.
  if (is_among({63, 92, 93, 121, 154})) return Remedy::kNote;
  if (is_among({46, 62, 64, 95, 109, 119, 120, 140})) return Remedy::kGpuReset;
  return xid == 79 ? Remedy::kReboot : Remedy::kNewWorker;
}

}  // namespace berth::cuda

#endif  // BERTH_DRIVER_SHIM_CUDA_XIDS_H_
