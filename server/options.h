#ifndef BERTH_SERVER_OPTIONS_H_
#define BERTH_SERVER_OPTIONS_H_

#include <string>
#include <vector>

#include "server/access/tls.h"
#include "server/access/uploads.h"
#include "server/admission/account.h"
#include "server/dra/options.h"
#include "server/kubelet/options.h"

namespace berth {

// The flags of `berth serve` that are not the runtime's.
struct ServerOptions {
  // As Address::Resolve() takes them. With none, gRPC is on the default address.
  std::vector<std::string> grpc_addresses;
  // These two are HOST:PORT, or empty for none.
  std::string http_address;
  std::string metrics_address;

  TlsFiles tls;             // For every TCP port.
  std::string access_file;  // Without one, every caller is an admin.
  bool insecure = false;    // Allows a port beyond loopback that lacks either of those.
  OwnerLimits owner_limits;
  std::string access_log;  // A file, or empty for none.

  std::vector<std::string> model_roots;
  Uploads::Options uploads;  // None are taken without a folder.
  bool allow_faults = false;
  kubelet::Options kubelet;
  dra::Options dra;
};

}  // namespace berth

#endif  // BERTH_SERVER_OPTIONS_H_
