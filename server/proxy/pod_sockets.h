// The sockets in a pod's folder.

#ifndef BERTH_SERVER_PROXY_POD_SOCKETS_H_
#define BERTH_SERVER_PROXY_POD_SOCKETS_H_

#include <string_view>

namespace berth {

// gRPC, as the admin of the pod's virtual device.
inline constexpr std::string_view kPodAdminSocket = "berth.sock";
// These two have the role "inference", so that they can be passed on to the pod's clients.
inline constexpr std::string_view kPodGrpcSocket = "grpc.sock";
inline constexpr std::string_view kPodHttpSocket = "http.sock";

}  // namespace berth

#endif  // BERTH_SERVER_PROXY_POD_SOCKETS_H_
