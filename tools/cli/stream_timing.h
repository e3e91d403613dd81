// Times streams of tokens in one way, whether they come from this process or a server, and calls.

#ifndef BERTH_TOOLS_CLI_STREAM_TIMING_H_
#define BERTH_TOOLS_CLI_STREAM_TIMING_H_

#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "absl/status/status.h"
#include "tools/cli/output.pb.h"

namespace berth::cli {

// Generates exactly `count` tokens, and calls `on_token` as each arrives. Thread-safe.
using Generator = std::function<absl::Status(const std::vector<int32_t>& prompt, uint32_t count,
                                             const std::function<void()>& on_token)>;

std::vector<int32_t> RandomTokens(size_t count, uint32_t vocabulary_size, std::mt19937& random);

// Runs as many rounds, of as many sequences at once, as `bench` says, and fills in its
// rates and latencies. Prompts are random, so that none reuses another's KV.
absl::Status TimeStreams(const Generator& generate, uint32_t vocabulary_size, Bench& bench);

// Makes one call for each of the rounds of `bench`, and fills in their latency.
absl::Status TimeCalls(const std::function<absl::Status()>& call, Bench& bench);

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_STREAM_TIMING_H_
