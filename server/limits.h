// What the server takes from a client. docs/api.md lists these.

#ifndef BERTH_SERVER_LIMITS_H_
#define BERTH_SERVER_LIMITS_H_

#include <chrono>
#include <cstddef>

namespace berth {

// Of gRPC, in either direction.
inline constexpr int kMaxMessageBytes = 64 << 20;
inline constexpr size_t kMaxHttpBodyBytes = 4 << 20;

// Each has a thread: gRPC calls, HTTP connections, and the requests in inference streams.
inline constexpr int kMaxCalls = 2048;
// Further ones wait their turn.
inline constexpr int kMaxCallsOnAConnection = 1024;
inline constexpr size_t kMaxRequestsInAStream = 64;

// At a shutdown, for clients to read the ends of their answers.
inline constexpr auto kClosingTime = std::chrono::seconds(2);

}  // namespace berth

#endif  // BERTH_SERVER_LIMITS_H_
