// What must hold of a manifest before anything acts on it.

#ifndef BERTH_CALBIN_VERIFIER_H_
#define BERTH_CALBIN_VERIFIER_H_

#include <cstdint>

#include "absl/status/status.h"
#include "base/byte_size.h"
#include "proto/manifest.pb.h"

namespace berth {

inline constexpr uint64_t kMaxManifestBytes = 64 * kMiB;
inline constexpr int kMaxChips = 64;
inline constexpr int kMaxPrograms = 64;
inline constexpr int kMaxSegments = 1024;
inline constexpr int kMaxAssists = 8;
inline constexpr int kMaxGoldenSteps = 8;
// Transfers start at ports, so this is the most alignment that a driver can ask for.
inline constexpr uint64_t kPortAlignment = 256;
inline constexpr uint64_t kMaxIoRegionBytes = 1 * kGiB;
inline constexpr uint64_t kMaxWorkspaceBytes = 64 * kGiB;
// For the text section and for native binaries, which are read whole.
inline constexpr uint64_t kMaxBlobBytes = 256 * kMiB;

// Proves that the sections tile the file up to `manifest_offset`, that every index
// refers to something, that every static access of every command lies inside its
// region, and that the reservations are true. It cannot see into native binaries.
absl::Status VerifyManifest(const manifest::Manifest& manifest, uint64_t manifest_offset);

// What a chip's reservations must be. Its tensors must pass CheckTensor(), and its planes be sound.
manifest::Reservations ComputeReservations(const manifest::Manifest& manifest,
                                           const manifest::Chip& chip, uint64_t workspace_bytes);

}  // namespace berth

#endif  // BERTH_CALBIN_VERIFIER_H_
