// XXH3. It detects damage; it does not resist a forger.

#ifndef BERTH_BASE_HASH_H_
#define BERTH_BASE_HASH_H_

#include <cstdint>
#include <memory>
#include <string>

#include "base/bytes.h"

struct XXH3_state_s;

namespace berth {

uint64_t Hash64(Bytes bytes);

// The 128-bit hash, as 32 hexadecimal digits.
std::string HexDigest(Bytes bytes);

// Hash64() of bytes that arrive in pieces.
class Hasher {
 public:
  Hasher();
  void Add(Bytes bytes);
  uint64_t Finish() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

}  // namespace berth

#endif  // BERTH_BASE_HASH_H_
