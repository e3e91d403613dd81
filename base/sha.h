#ifndef BERTH_BASE_SHA_H_
#define BERTH_BASE_SHA_H_

#include <openssl/types.h>

#include <memory>
#include <string>
#include <string_view>

#include "base/bytes.h"

namespace berth {

// For hashes that other programs give, or that must resist forgery. hash.h is far faster.
class Sha {
 public:
  enum Kind { k1, k256 };

  explicit Sha(Kind kind = k256);

  void Update(Bytes bytes);
  // In lower case.
  std::string Hex() &&;

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_;
};

std::string Sha256Hex(std::string_view text);

}  // namespace berth

#endif  // BERTH_BASE_SHA_H_
