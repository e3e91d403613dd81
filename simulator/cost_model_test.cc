#include "simulator/cost_model.h"

#include "base/testing.h"
#include "kernels/op_case.h"
#include "kernels/random_case.h"
#include "kernels/tensor.h"
#include "simulator/pacer.h"

namespace berth::sim {
namespace {

using std::chrono::seconds;

TEST(CostModelTest, AMatmulIsBoundByMemoryForOneRowAndByArithmeticForMany) {
  const Profile profile = {.tops = 1e-6, .memory_gb_per_s = 1e-3, .command_overhead_us = 0};
  const auto microseconds = [&](int32_t rows) {
    OpCase op_case(1);
    Command& command =
        op_case.Add(BERTH_OP_MATMUL, {{'r', 8}, {'k', 100}, {'n', 50}}, BERTH_TYPE_F32);
    command.operands[BERTH_MATMUL_BIAS] = command.operands[BERTH_MATMUL_RESIDUAL] = {};
    op_case.LimitRows(command, rows);
    return 1e6 * profile.ComputeTime(command, op_case.RegionsFor(command), 0).count();
  };
  EXPECT_NEAR(microseconds(1), 4 * (100 * 50 + 100 + 50), 1);
  EXPECT_NEAR(microseconds(8), 2 * 8 * 100 * 50, 1);
  EXPECT_EQ(microseconds(0), 0);
}

TEST(CostModelTest, AttentionReadsAsMuchKvAsEachLaneIsLong) {
  const Profile profile = {.memory_gb_per_s = 1e-3, .command_overhead_us = 0};
  OpCase op_case(1);
  const Command& command = op_case.Add(
      BERTH_OP_PAGED_ATTENTION,
      {{'l', 2}, {'t', 1}, {'g', 2}, {'m', 3}, {'d', 8}, {'s', 64}, {'p', 4}}, BERTH_TYPE_F16);
  const auto time = [&] {
    return 1e6 * profile.ComputeTime(command, op_case.RegionsFor(command), 1).count();
  };
  const double at_start = time();
  op_case.View<int32_t>(command.operands[BERTH_PAGED_POSITIONS])[1] = 100;
  EXPECT_NEAR(time() - at_start, 100 * 2 * (2 * 8) * 2, 1e-3);
}

TEST(CostModelTest, AConvolutionMultipliesARowOfWeightsForEachResult) {
  const Profile profile = {.tops = 1e-6, .command_overhead_us = 0};
  for (const uint32_t type : KernelTypesOf(BERTH_OP_CONVOLUTION)) {
    OpCase op_case = CaseOf(BERTH_OP_CONVOLUTION, type, {}, /*seed=*/type);
    const Command& command = op_case.commands()[0];
    EXPECT_EQ(
        std::llround(1e6 * profile.ComputeTime(command, op_case.RegionsFor(command), 0).count()),
        2 * RowCount(command.tensor(BERTH_CONVOLUTION_OUT)) *
            ElementCount(command.tensor(BERTH_CONVOLUTION_WEIGHT)));
  }
}

TEST(CostModelTest, ProfilesAreReadAndWrongOnesExplained) {
  const Profile stated = Must(Profile::Read("simulator/profiles/default.json"));
  const Profile built_in;
  const auto figures = [](const Profile& p) {
    return std::array{p.tops,
                      p.memory_gb_per_s,
                      p.command_overhead_us,
                      p.host_link_gb_per_s,
                      p.host_link_latency_us,
                      p.chip_link_gb_per_s,
                      p.chip_link_latency_us};
  };
  EXPECT_EQ(figures(stated), figures(built_in));
  EXPECT_NEAR(
      Must(Profile::Read("simulator/profiles/usb-stick.json")).TransferTime(400'000).count(),
      1.25e-3, 1e-9);

  const auto read = [](std::string_view text) {
    const auto path = NewTestFolder() / "profile.json";
    CHECK_OK(WriteFile(path, text));
    return Profile::Read(path);
  };
  EXPECT_THAT(read(R"({"top": 1})"), FailsWith("no such key"));
  EXPECT_THAT(read(R"({"tops": 0})"), FailsWith("must be from"));
  EXPECT_THAT(read(R"({"tops": "many"})"), FailsWith("tops"));
}

TEST(PacerTest, TransfersOverlapTheComputeOfOtherJobs) {
  Pacer pacer(/*chips=*/2, /*slowdown=*/2);
  const Pacer::Time start;
  const std::array<PartCost, 1> job = {{{0, seconds(1), seconds(2), seconds(1)}}};
  EXPECT_EQ(pacer.Book(job, start), start + seconds(8));
  EXPECT_EQ(pacer.Book(job, start), start + seconds(12));
  // The second chip is free, and must wait for the first.
  const std::array<PartCost, 2> both = {{{0, {}, seconds(1), {}}, {1, {}, seconds(3), {}}}};
  EXPECT_EQ(pacer.Book(both, start), start + seconds(16));
}

}  // namespace
}  // namespace berth::sim
