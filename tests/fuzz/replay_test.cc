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
