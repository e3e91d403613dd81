#ifndef BERTH_TOOLS_CLI_ENDPOINT_H_
#define BERTH_TOOLS_CLI_ENDPOINT_H_

#include <string>

#include "server/access/tls.h"

namespace berth::cli {

// How a client reaches its server.
struct Endpoint {
  std::string address;     // As Address::Resolve() takes it.
  std::string token_file;  // Or else the token is $BERTH_TOKEN, if any.
  TlsFiles tls;
  // Any file of `tls` implies it, as does an address beyond loopback.
  bool uses_tls = false;
  bool insecure = false;   // No TLS, even there.
  std::string request_id;  // For each call. Without one, the server makes them.
};

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_ENDPOINT_H_
