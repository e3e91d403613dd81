// What the server takes from a client. admission/ has each owner's limits, and docs/api.md lists
// all.

#ifndef BERTH_SERVER_LIMITS_H_
#define BERTH_SERVER_LIMITS_H_

#include <chrono>
#include <cstddef>

namespace berth {

// Of gRPC, in either direction.
inline constexpr int kMaxMessageBytes = 64 << 20;
inline constexpr size_t kMaxHttpBodyBytes = 4 << 20;

// Further ones wait their turn. This is above an owner's limits together, so that a control call
// does not wait behind the requests on its connection.
inline constexpr int kMaxCallsOnAConnection = 8192;
inline constexpr size_t kMaxRequestsInAStream = 64;

// For each listener, of peers that have shown no credential. Beyond these, the oldest is closed.
inline constexpr size_t kMaxOpenCalls = 1024;
inline constexpr size_t kMaxIdleHttpConnections = 2048;

// Of one port of `berth proxy`. Each has a thread.
inline constexpr size_t kMaxProxyConnections = 2048;  // Of HTTP.
inline constexpr size_t kMaxProxyCalls = 2048;        // Of gRPC.

// At a shutdown, for clients to read the ends of their answers.
inline constexpr auto kClosingTime = std::chrono::seconds(2);

}  // namespace berth

#endif  // BERTH_SERVER_LIMITS_H_
