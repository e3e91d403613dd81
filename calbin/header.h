// The fixed start of a calbin, and the rule that places its sections.

#ifndef BERTH_CALBIN_HEADER_H_
#define BERTH_CALBIN_HEADER_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/arithmetic.h"
#include "base/hash.h"

namespace berth {

inline constexpr std::array<char, 8> kCalbinMagic = {'B', 'E', 'R', 'T', 'H', 'C', 'A', 'L'};
inline constexpr uint32_t kCalbinVersion = 1;
inline constexpr uint64_t kSectionAlignment = uint64_t{16} << 10;

// The magic and the version keep their place in every version.
struct CalbinHeader {
  std::array<char, 8> magic = kCalbinMagic;
  uint32_t version = kCalbinVersion;
  uint32_t reserved = 0;
  uint64_t manifest_offset = 0;
  uint64_t manifest_size = 0;  // The manifest ends the file.
  uint64_t manifest_hash = 0;
  uint64_t header_hash = 0;

  uint64_t ComputeHash() const {
    return Hash64(std::as_bytes(std::span(this, 1)).first(offsetof(CalbinHeader, header_hash)));
  }
};
static_assert(sizeof(CalbinHeader) == 48);

// Where the section, or the manifest, after `end` starts. Zeros fill the gap.
constexpr uint64_t NextSectionOffset(uint64_t end) { return RoundUp(end, kSectionAlignment); }

}  // namespace berth

#endif  // BERTH_CALBIN_HEADER_H_
