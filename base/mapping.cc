#include "base/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/status.h"

namespace berth {
namespace {

constexpr uint64_t kHugePageBytes = 2 * kMiB;
constexpr int kInPlace = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;

absl::Status MappingError(uint64_t size) {
  const int error = errno;
  return absl::ErrnoToStatus(error, "cannot map " + FormatBytes(size) + " of host memory");
}

int NewMemoryFile() {
#ifdef __APPLE__
  const std::string name = absl::StrCat("/berth-", getpid(), "-", arc4random());
  const int descriptor = shm_open(name.c_str(), O_CREAT | O_EXCL | O_RDWR, 0600);
  if (descriptor >= 0) shm_unlink(name.c_str());
  return descriptor;
#else
  return memfd_create("berth", MFD_CLOEXEC);
#endif
}

}  // namespace

absl::StatusOr<Mapping> Mapping::Private(uint64_t size) {
  if (size == 0) return Mapping({}, -1);
  // Huge pages need an aligned address: map more than enough and trim the ends.
  const uint64_t padded = SaturatingAdd(size, kHugePageBytes);
  void* address = mmap(nullptr, padded, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) return MappingError(size);
  const auto start = reinterpret_cast<uintptr_t>(address);
  const uint64_t head = RoundUp(start, kHugePageBytes) - start;
  const uint64_t kept = RoundUp(size, getpagesize());
  std::byte* aligned = static_cast<std::byte*>(address) + head;
  if (head > 0) munmap(address, head);
  munmap(aligned + kept, kHugePageBytes - head);
#ifdef MADV_HUGEPAGE
  madvise(aligned, size, MADV_HUGEPAGE);
#endif
  return Mapping({aligned, size}, -1);
}

absl::StatusOr<Mapping> Mapping::OfFile(int descriptor, uint64_t size) {
  absl::StatusOr<Mapping> mapping = Private(size);
  if (!mapping.ok() || size == 0) return mapping;
  if (mmap(mapping->bytes_.data(), size, PROT_READ | PROT_WRITE, kInPlace, descriptor, 0) ==
      MAP_FAILED)
    return MappingError(size);
#ifdef MADV_HUGEPAGE
  madvise(mapping->bytes_.data(), size, MADV_HUGEPAGE);
#endif
  return mapping;
}

absl::StatusOr<Mapping> Mapping::Shareable(uint64_t size) {
  Mapping mapping({}, NewMemoryFile());
  if (mapping.descriptor_ < 0 || ftruncate(mapping.descriptor_, static_cast<off_t>(size)) != 0) {
    return MappingError(size);
  }
  if (size == 0) return mapping;
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, mapping.descriptor_, 0);
  if (address == MAP_FAILED) return MappingError(size);
  mapping.bytes_ = {static_cast<std::byte*>(address), size};
  return mapping;
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
  if (descriptor_ >= 0) close(descriptor_);
}

void Mapping::Discard() {
  // NOLINTNEXTLINE(bugprone-unused-return-value): a failure leaves the pages as they are.
  (void)mmap(bytes_.data(), bytes_.size(), PROT_READ | PROT_WRITE, kInPlace | MAP_ANONYMOUS, -1, 0);
}

}  // namespace berth
