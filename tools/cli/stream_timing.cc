#include "tools/cli/stream_timing.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/percentile.h"
#include "base/status.h"

namespace berth::cli {
namespace {

// When each token of one sequence came, in seconds from the start of its round.
using Arrivals = std::vector<double>;

absl::StatusOr<std::vector<Arrivals>> RunRound(const Generator& generate, uint32_t vocabulary_size,
                                               const Bench& bench) {
  std::mt19937 random(std::random_device{}());
  std::vector<Arrivals> round(bench.sequences());
  std::vector<absl::Status> results(round.size());
  const auto start = std::chrono::steady_clock::now();
  {
    std::vector<std::jthread> clients;
    for (size_t i = 0; i < round.size(); ++i) {
      clients.emplace_back(
          [&, i, prompt = RandomTokens(bench.prompt_tokens(), vocabulary_size, random)] {
            results[i] = generate(prompt, bench.new_tokens() + 1, [&] {
              round[i].push_back(
                  std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
            });
          });
    }
  }
  for (size_t i = 0; i < round.size(); ++i) {
    BERTH_RETURN_IF_ERROR(results[i]);
    if (round[i].size() <= bench.new_tokens()) {
      return Invalid("a sequence ended after ", round[i].size(),
                     " tokens: the model's context or KV room is too small for this run");
    }
  }
  return round;
}

// The sum of the sequences' rates while all of them decode. If they never do, it is the
// rate from the first token to the last.
double DecodeRate(const std::vector<Arrivals>& round) {
  const auto [first_start, last_start] =
      std::ranges::minmax_element(round, {}, [](const Arrivals& one) { return one.front(); });
  const auto [first_end, last_end] =
      std::ranges::minmax_element(round, {}, [](const Arrivals& one) { return one.back(); });
  double rate = 0;
  for (const Arrivals& arrivals : round) {
    const auto from = std::ranges::lower_bound(arrivals, last_start->front());
    const auto steps = std::ranges::upper_bound(arrivals, first_end->back()) - from - 1;
    if (steps < std::max<ptrdiff_t>(std::ssize(arrivals) / 8, 1)) {
      return static_cast<double>(round.size() * (arrivals.size() - 1)) /
             (last_end->back() - first_start->front());
    }
    rate += static_cast<double>(steps) / (from[steps] - *from);
  }
  return rate;
}

Bench::Percentiles InMilliseconds(std::vector<double>& seconds) {
  Bench::Percentiles result;
  result.set_p50(1000 * Percentile(seconds, 50));
  result.set_p90(1000 * Percentile(seconds, 90));
  result.set_p99(1000 * Percentile(seconds, 99));
  result.set_max(1000 * Percentile(seconds, 100));
  return result;
}

}  // namespace

std::vector<int32_t> RandomTokens(size_t count, uint32_t vocabulary_size, std::mt19937& random) {
  std::vector<int32_t> tokens(count);
  for (int32_t& token : tokens) token = static_cast<int32_t>(random() % vocabulary_size);
  return tokens;
}

absl::Status TimeStreams(const Generator& generate, uint32_t vocabulary_size, Bench& bench) {
  std::vector<double> prefill_rates;
  std::vector<double> decode_rates;
  std::vector<double> overall_rates;
  std::vector<double> first_tokens;
  std::vector<double> gaps;
  for (uint32_t i = 0; i < bench.rounds(); ++i) {
    BERTH_ASSIGN_OR_RETURN(const std::vector<Arrivals> round,
                           RunRound(generate, vocabulary_size, bench));
    double prefilled = 0;
    double ended = 0;
    for (const Arrivals& arrivals : round) {
      prefilled = std::max(prefilled, first_tokens.emplace_back(arrivals.front()));
      ended = std::max(ended, arrivals.back());
      for (size_t next = 1; next < arrivals.size(); ++next)
        gaps.push_back(arrivals[next] - arrivals[next - 1]);
    }
    const double sequences = bench.sequences();
    prefill_rates.push_back(sequences * bench.prompt_tokens() / prefilled);
    decode_rates.push_back(DecodeRate(round));
    overall_rates.push_back(sequences * (bench.new_tokens() + 1) / ended);
  }
  bench.set_prefill_tokens_per_s(Percentile(prefill_rates, 50));
  bench.set_decode_tokens_per_s(Percentile(decode_rates, 50));
  bench.set_overall_tokens_per_s(Percentile(overall_rates, 50));
  *bench.mutable_first_token_ms() = InMilliseconds(first_tokens);
  *bench.mutable_token_latency_ms() = InMilliseconds(gaps);
  return absl::OkStatus();
}

absl::Status TimeCalls(const std::function<absl::Status()>& call, Bench& bench) {
  std::vector<double> seconds;
  for (uint32_t i = 0; i < bench.rounds(); ++i) {
    const auto start = std::chrono::steady_clock::now();
    BERTH_RETURN_IF_ERROR(call());
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  *bench.mutable_call_ms() = InMilliseconds(seconds);
  return absl::OkStatus();
}

}  // namespace berth::cli
