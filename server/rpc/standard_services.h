// The two services that gRPC's tools expect. gRPC has its own versions, but those decompress and
// parse whatever anyone sends, and its reflection holds a thread for each stream.

#ifndef BERTH_SERVER_RPC_STANDARD_SERVICES_H_
#define BERTH_SERVER_RPC_STANDARD_SERVICES_H_

#include <vector>

#include "server/rpc/method.h"

namespace berth::rpc {

// Returns `services` with grpc.health.v1, which reports Gate::IsServing(), and with reflection.
// Neither needs a credential.
std::vector<Service> WithStandardServices(std::vector<Service> services);

}  // namespace berth::rpc

#endif  // BERTH_SERVER_RPC_STANDARD_SERVICES_H_
