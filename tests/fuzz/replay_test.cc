#include <random>

#include "base/file.h"
#include "gtest/gtest.h"
#include "tests/fuzz/targets.h"

namespace berth::fuzz {
namespace {

TEST(Fuzzing, EachTargetAcceptsItsSeedsAndSurvivesChangesToThem) {
  std::mt19937 random(1);
  for (const Target& target : Targets()) {
    const std::vector<std::string> seeds = target.seeds();
    ASSERT_FALSE(seeds.empty()) << target.name;
    for (const std::string& seed : seeds) EXPECT_TRUE(target.run(seed)) << target.name;
    int refused = 0;
    for (size_t round = 0; round < 200; ++round) {
      std::string input = seeds[round % seeds.size()];
      input.resize(std::max<size_t>(input.size(), 9));
      for (int i = 0; i < 8; ++i) input[random() % input.size()] = static_cast<char>(random());
      refused += target.run(input) ? 0 : 1;
    }
    EXPECT_GT(refused, 0) << target.name;
  }
}

// For a longer run, give --gtest_repeat and --gtest_shuffle, which changes the seed.
TEST(Fuzzing, TheOnnxImporterSurvivesChangesToAModelsFields) {
  std::mt19937 random(GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed()
                                              : 1);
  int accepted = 0;
  for (size_t round = 0; round < 200; ++round) {
    std::string input(round % 2 == 0 ? 9 : 17, '\0');
    for (char& byte : input) byte = static_cast<char>(random());
    accepted += RunOnnx(input) ? 1 : 0;
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, 200);
}

// Each is called TARGET-WHAT.
TEST(Fuzzing, WhatItHasFoundIsRefused) {
  for (const Target& target : Targets()) {
    for (const auto& entry : std::filesystem::directory_iterator("tests/fuzz/found")) {
      if (!entry.path().filename().native().starts_with(target.name)) continue;
      EXPECT_FALSE(target.run(ReadFile(entry.path(), 1 << 20).value())) << entry.path();
    }
  }
}

}  // namespace
}  // namespace berth::fuzz
