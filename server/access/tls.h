#ifndef BERTH_SERVER_ACCESS_TLS_H_
#define BERTH_SERVER_ACCESS_TLS_H_

#include <openssl/types.h>

#include <string>

#include "absl/status/statusor.h"

namespace berth {

// The paths of one side's PEM files. `authority` verifies the other side.
struct TlsFiles {
  // Checks that they are what they should be, and belong together.
  absl::Status CheckForServer() const;
  // TLS 1.2 and later. A client need not show a certificate, but one that it shows must verify.
  absl::Status ConfigureServer(SSL_CTX* context) const;

  std::string certificate;
  std::string key;
  std::string authority;
};

// Empty for an empty path.
absl::StatusOr<std::string> ReadPem(const std::string& path);

}  // namespace berth

#endif  // BERTH_SERVER_ACCESS_TLS_H_
