// The chips as a ResourceSlice describes them. No I/O.

#ifndef BERTH_SERVER_DRA_SLICE_H_
#define BERTH_SERVER_DRA_SLICE_H_

#include <nlohmann/json_fwd.hpp>
#include <set>
#include <span>
#include <string>

#include "runtime/reports.h"

namespace berth::dra {

// Kubernetes' limit for one slice.
inline constexpr size_t kMaxChips = 128;

// The slice's `spec.devices`: each chip that is present and not withheld, under its own id.
// docs/kubernetes.md lists the attributes.
nlohmann::json SliceDevices(std::span<const DeviceReport> boards,
                            const std::set<std::string>& withheld);

}  // namespace berth::dra

#endif  // BERTH_SERVER_DRA_SLICE_H_
