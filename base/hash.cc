#include "base/hash.h"

#include <xxhash.h>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "base/hash_avx2.h"

namespace berth {

uint64_t Hash64(Bytes bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return avx2::Hash64(bytes.data(), bytes.size());
#endif
  return XXH3_64bits(bytes.data(), bytes.size());
}

std::string HexDigest(Bytes bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

Hasher::Hasher() : state_(XXH3_createState(), [](XXH3_state_t* state) { XXH3_freeState(state); }) {
  CHECK(state_ != nullptr);
  XXH3_64bits_reset(state_.get());
}

void Hasher::Add(Bytes bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2"))
    return avx2::AddToHash(state_.get(), bytes.data(), bytes.size());
#endif
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
}

uint64_t Hasher::Finish() const { return XXH3_64bits_digest(state_.get()); }

}  // namespace berth
