// The steps from a client's bytes to a message. A limit on the bytes alone bounds little: 24 KB of
// gzip can hold 12 million empty fields, which take over a gigabyte once they are parsed.

#ifndef BERTH_SERVER_RPC_DECODE_H_
#define BERTH_SERVER_RPC_DECODE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "google/protobuf/descriptor.h"

namespace berth::rpc {

// Of one message, with those that are nested in it.
inline constexpr uint64_t kMaxStringsAndMessages = 1 << 16;
inline constexpr uint64_t kMaxParsedBytes = 256 << 20;

// Takes gRPC's `gzip` or `deflate`. It stops with kResourceExhausted as soon as the result passes
// `limit`, and fails with kInvalidArgument if the bytes are damaged.
absl::StatusOr<std::string> Inflate(std::string_view compressed, size_t limit);

// An estimate of the memory that parsing `bytes` as a `type` would take, found without allocating.
// Fails with kResourceExhausted beyond the limits above, and with kInvalidArgument if the bytes are
// not a message.
absl::StatusOr<uint64_t> ParsedSize(std::string_view bytes,
                                    const google::protobuf::Descriptor& type);

}  // namespace berth::rpc

#endif  // BERTH_SERVER_RPC_DECODE_H_
