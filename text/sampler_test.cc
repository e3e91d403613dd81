#include "text/sampler.h"

#include <cmath>
#include <random>

#include "base/testing.h"

namespace berth {
namespace {

// Tokens 0 to 3 have these probabilities at temperature 1.
std::vector<float> Logits() {
  return {std::log(0.1F), std::log(0.5F), std::log(0.15F), std::log(0.25F)};
}

std::vector<double> Frequencies(const Sampling& sampling) {
  constexpr int kDraws = 20'000;
  Sampler sampler;
  std::vector<double> frequencies(4);
  for (int position = 0; position < kDraws; ++position) {
    frequencies[sampler.Sample(Logits(), sampling, position)] += 1.0 / kDraws;
  }
  return frequencies;
}

auto Near(const std::vector<double>& expected) {
  return testing::Pointwise(testing::DoubleNear(0.01), expected);
}

TEST(SamplerTest, GreedyTakesTheFirstOfTheHighest) {
  std::vector<float> logits(1000, -1);
  logits[5] = 2;
  logits[700] = logits[701] = logits[999] = 3;
  EXPECT_EQ(Sampler().Sample(logits, {}, 0), 700);
  EXPECT_EQ(Sampler().Sample(logits, {.temperature = 9, .top_k = 1}, 0), 700);
}

TEST(SamplerTest, DrawsFollowTheDistribution) {
  EXPECT_THAT(Frequencies({.temperature = 1}), Near({0.1, 0.5, 0.15, 0.25}));
  // Halving the temperature squares the probabilities.
  EXPECT_THAT(Frequencies({.temperature = 0.5}), Near({0.029, 0.725, 0.065, 0.181}));
  EXPECT_THAT(Frequencies({.temperature = 1e-300}), Near({0, 1, 0, 0}));
}

// The bound of the second weight is 6% too high, which alone would give it 0.419.
TEST(SamplerTest, RejectionMakesUpForTheLoosestBound) {
  constexpr int kDraws = 200'000;
  const std::vector<float> logits = {0, -0.386F};
  Sampler sampler;
  double share = 0;
  for (int i = 0; i < kDraws; ++i) share += sampler.Sample(logits, {.temperature = 1}, i);
  EXPECT_NEAR(share / kDraws, 1 / (1 + std::exp(0.386)), 0.004);
}

TEST(SamplerTest, TopKAndTopPCutTheTail) {
  EXPECT_THAT(Frequencies({.temperature = 1, .top_k = 2}), Near({0, 2.0 / 3, 0, 1.0 / 3}));
  EXPECT_THAT(Frequencies({.temperature = 1, .top_p = 0.8}), Near({0, 0.556, 0.167, 0.278}));
  EXPECT_THAT(Frequencies({.temperature = 1, .top_p = 0}), Near({0, 1, 0, 0}));
  // Top-p counts what top-k left: 0.5 of 0.75 is enough for 0.6.
  EXPECT_THAT(Frequencies({.temperature = 1, .top_k = 2, .top_p = 0.6}), Near({0, 1, 0, 0}));
}

TEST(SamplerTest, MinPIsRelativeToTheLikeliest) {
  EXPECT_THAT(Frequencies({.temperature = 1, .min_p = 0.4}), Near({0, 2.0 / 3, 0, 1.0 / 3}));
  EXPECT_THAT(Frequencies({.temperature = 1, .top_k = 3, .min_p = 1}), Near({0, 1, 0, 0}));
}

TEST(SamplerTest, ALongRowGivesWhatPlainLoopsGive) {
  std::mt19937 random(1);
  std::vector<float> logits(5003);
  double total = 0;
  for (float& logit : logits) {
    logit = std::normal_distribution<float>(0, 3)(random);
    total += std::exp(double{logit});
  }
  Sampler sampler;
  const ScoredToken scored = sampler.Score(logits, 5002, 3);
  EXPECT_NEAR(scored.logprob, logits[5002] - std::log(total), 1e-5);
  std::vector<float> sorted = logits;
  std::ranges::sort(sorted, std::greater());
  ASSERT_EQ(scored.likeliest.size(), 3U);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(logits[scored.likeliest[i].token], sorted[i]);

  constexpr int kDraws = 20'000;
  std::vector<double> errors(10);  // By tenth of the row.
  for (int i = 0; i < kDraws; ++i)
    errors[sampler.Sample(logits, {.temperature = 1}, i) / 501] += 1.0 / kDraws;
  for (size_t i = 0; i < logits.size(); ++i) errors[i / 501] -= std::exp(logits[i]) / total;
  EXPECT_THAT(errors, Near(std::vector(10, 0.0)));
}

TEST(SamplerTest, OnlyRepetitionCountsThePrompt) {
  const Penalties penalties = {
      .logit_bias = {{3, 5}}, .repetition = 2, .presence = 0.25, .frequency = 1};
  const std::vector<float> logits = {4, -4, 4, 4};
  Sampler sampler;
  for (int again = 0; again < 2; ++again) {
    EXPECT_THAT(sampler.Adjust(logits, penalties, std::vector{0, 0, 2, 1, 2, 2}, 3),
                testing::ElementsAre(2, -9.25, -0.25, 9));
  }
}

TEST(SamplerTest, ATokenThatIsNotAllowedIsNeverChosen) {
  const std::vector<float> logits(1100, 1);
  std::vector<uint64_t> allowed(18);
  allowed[17] = 0b110;
  Sampler sampler;
  for (const Sampling& sampling :
       {Sampling(), Sampling{1e300}, Sampling{1, 5}, Sampling{1, 0, 0.9}}) {
    for (int position = 0; position < 20; ++position) {
      EXPECT_THAT(sampler.Sample(sampler.Adjust(logits, {}, {}, 0, allowed), sampling, position),
                  testing::AnyOf(1089, 1090));
    }
  }
}

TEST(SamplerTest, AChoiceDependsOnSeedAndPositionAlone) {
  Sampler used;
  int differences = 0;
  for (int position = 0; position < 50; ++position) {
    const Sampling sampling = {.temperature = 1, .seed = 7};
    const int32_t choice = used.Sample(Logits(), sampling, position);
    EXPECT_EQ(Sampler().Sample(Logits(), sampling, position), choice);
    differences += used.Sample(Logits(), {.temperature = 1, .seed = 8}, position) != choice ? 1 : 0;
  }
  EXPECT_GT(differences, 15);
}

TEST(SamplerTest, RefusesSettingsThatMeanNothing) {
  EXPECT_THAT(Sampling{.temperature = NAN}.Check(4), FailsWith("temperature"));
  EXPECT_THAT(Sampling{.top_k = -1}.Check(4), FailsWith("top_k"));
  EXPECT_THAT(Sampling{.top_p = -1}.Check(4), FailsWith("top_p"));
  EXPECT_THAT(Sampling{.min_p = NAN}.Check(4), FailsWith("min_p"));
  EXPECT_THAT((Sampling{.penalties = {.logit_bias = {{4, 1}}}}.Check(4)), FailsWith("vocabulary"));
  EXPECT_TRUE(AllFinite(Logits()));
  EXPECT_FALSE(AllFinite(std::vector{1.0F, -INFINITY}));
  EXPECT_FALSE(AllFinite(std::vector{NAN, 1.0F}));
}

}  // namespace
}  // namespace berth
