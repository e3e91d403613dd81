#include "text/sampler.h"

#include <cmath>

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

TEST(SamplerTest, TopKAndTopPCutTheTail) {
  EXPECT_THAT(Frequencies({.temperature = 1, .top_k = 2}), Near({0, 2.0 / 3, 0, 1.0 / 3}));
  EXPECT_THAT(Frequencies({.temperature = 1, .top_p = 0.8}), Near({0, 0.556, 0.167, 0.278}));
  EXPECT_THAT(Frequencies({.temperature = 1, .top_p = 1e-9}), Near({0, 1, 0, 0}));
  // Top-p counts what top-k left: 0.5 of 0.75 is enough for 0.6.
  EXPECT_THAT(Frequencies({.temperature = 1, .top_k = 2, .top_p = 0.6}), Near({0, 1, 0, 0}));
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
  EXPECT_THAT(Sampling{.temperature = NAN}.Check(), FailsWith("temperature"));
  EXPECT_THAT(Sampling{.top_k = -1}.Check(), FailsWith("top-k"));
  EXPECT_THAT(Sampling{.top_p = 0}.Check(), FailsWith("top-p"));
  EXPECT_TRUE(AllFinite(Logits()));
  EXPECT_FALSE(AllFinite(std::vector{1.0F, -INFINITY}));
  EXPECT_FALSE(AllFinite(std::vector{NAN, 1.0F}));
}

}  // namespace
}  // namespace berth
