// xxHash's own code, compiled for AVX2, where it is about twice as fast as the packaged library.
// Call these only on a CPU that has AVX2.

#ifndef BERTH_BASE_HASH_AVX2_H_
#define BERTH_BASE_HASH_AVX2_H_

#include <cstddef>
#include <cstdint>

namespace berth::avx2 {

// XXH3_64bits().
uint64_t Hash64(const void* data, size_t size);
// XXH3_64bits_update(), of an XXH3_state_t.
void AddToHash(void* state, const void* data, size_t size);

}  // namespace berth::avx2

#endif  // BERTH_BASE_HASH_AVX2_H_
