#include "base/hash_avx2.h"

// Only xxHash's functions get AVX2. A flag for the whole file would give it to inline functions
// that other files share, too.
#include <immintrin.h>

#pragma clang attribute push(__attribute__((target("avx2"))), apply_to = function)
#define XXH_INLINE_ALL
#define XXH_VECTOR XXH_AVX2
#include <xxhash.h>

namespace berth::avx2 {

uint64_t Hash64(const void* data, size_t size) { return XXH3_64bits(data, size); }

void AddToHash(void* state, const void* data, size_t size) {
  XXH3_64bits_update(static_cast<XXH3_state_t*>(state), data, size);
}

}  // namespace berth::avx2
#pragma clang attribute pop
