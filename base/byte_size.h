// Byte counts as people write them.

#ifndef BERTH_BASE_BYTE_SIZE_H_
#define BERTH_BASE_BYTE_SIZE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace berth {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

// "512 B", "1.4 GiB".
std::string FormatBytes(uint64_t bytes);

// Reads "4096", "4GiB", "1.5 GB" or "512M". KB to TB count in thousands; KiB to
// TiB and the bare letters count in 1,024s.
absl::StatusOr<uint64_t> ParseBytes(std::string_view text);

}  // namespace berth

#endif  // BERTH_BASE_BYTE_SIZE_H_
