// The time to choose one token from 128k logits, as a ratio to a greedy choice.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>
#include <vector>

#include "text/sampler.h"

namespace berth {
namespace {

// The best of several rounds.
double Microseconds(std::vector<float>& logits, const Sampling& sampling) {
  constexpr int kChoices = 200;
  Sampler sampler;
  double best = 1e9;
  for (int round = 0; round < 10; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kChoices; ++i) {
      // The likeliest token moves about.
      float& peak = logits[logits.size() * i / kChoices];
      peak += 20;
      sampler.Sample(logits, sampling, i);
      peak -= 20;
    }
    const std::chrono::duration<double, std::micro> taken =
        std::chrono::steady_clock::now() - start;
    best = std::min(best, taken.count() / kChoices);
  }
  return best;
}

void Run() {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 2.5);
  std::vector<float> logits(128'256);
  std::ranges::generate(logits, [&] { return normal(random); });
  const double greedy = Microseconds(logits, {});
  const auto report = [&](const char* name, const Sampling& sampling) {
    const double taken = Microseconds(logits, sampling);
    std::printf("%-16s %7.1f us %6.1f times greedy\n", name, taken, taken / greedy);
  };
  report("greedy", {});
  report("temperature 1", {.temperature = 1});
  report("with top_k 40", {.temperature = 1, .top_k = 40});
  report("with top_p 0.9", {.temperature = 1, .top_p = 0.9});
  report("with min_p 0.05", {.temperature = 1, .min_p = 0.05});
}

}  // namespace
}  // namespace berth

int main() { berth::Run(); }
