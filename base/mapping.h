#ifndef BERTH_BASE_MAPPING_H_
#define BERTH_BASE_MAPPING_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "absl/status/statusor.h"

namespace berth {

// Page-aligned, zero-filled memory that never moves. The system provides each
// page when it is first touched, and gets all of them back on destruction.
class Mapping {
 public:
  // Memory of this process alone, on huge pages where the system has them.
  static absl::StatusOr<Mapping> Private(uint64_t size);
  // Private memory that starts with a file's first bytes, and shares the system's cache of them
  // until it is written. The file must not change or shrink meanwhile.
  static absl::StatusOr<Mapping> OfFile(int descriptor, uint64_t size);
  // Memory that another process can map through descriptor().
  static absl::StatusOr<Mapping> Shareable(uint64_t size);

  Mapping(Mapping&& other) noexcept
      : bytes_(std::exchange(other.bytes_, {})),
        descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~Mapping();

  std::span<std::byte> bytes() const { return bytes_; }
  int descriptor() const { return descriptor_; }  // -1 if private.

  // Gives the pages of a private mapping back. It then reads as zeros.
  void Discard();

 private:
  Mapping(std::span<std::byte> bytes, int descriptor) : bytes_(bytes), descriptor_(descriptor) {}

  std::span<std::byte> bytes_;
  int descriptor_;
};

}  // namespace berth

#endif  // BERTH_BASE_MAPPING_H_
