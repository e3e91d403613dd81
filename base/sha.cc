#include "base/sha.h"

#include <openssl/evp.h>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"

namespace berth {

Sha::Sha(Kind kind) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  CHECK(EVP_DigestInit(context_.get(), kind == k1 ? EVP_sha1() : EVP_sha256()) == 1);
}

void Sha::Update(Bytes bytes) {
  CHECK(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
}

std::string Sha::Hex() && {
  std::string digest(EVP_MD_CTX_get_size(context_.get()), '\0');
  CHECK(EVP_DigestFinal(context_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr) ==
        1);
  return absl::BytesToHexString(digest);
}

std::string Sha256Hex(std::string_view text) {
  Sha hash;
  hash.Update(AsBytes(text));
  return std::move(hash).Hex();
}

}  // namespace berth
