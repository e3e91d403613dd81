#include "diagnosis/rates.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/byte_size.h"
#include "base/percentile.h"
#include "base/status.h"
#include "diagnosis/test_job.h"
#include "executor/time_histogram.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;

// The last two are too large for a host's caches, whose state would else decide the simulator's.
constexpr MatmulShape kArithmetic = {.rows = 256, .outputs = 512, .inputs = 512};
constexpr MatmulShape kStream = {.rows = 1, .outputs = 8192, .inputs = 2048};
constexpr uint64_t kTransferBytes = 32 * kMiB;

// Each member is the least that any run gave.
absl::StatusOr<Completion> Fastest(const Bench& bench, const TestJob::Program& program,
                                   const std::function<bool(const Completion&)>& is_slow) {
  constexpr int kRuns = 4;
  BERTH_ASSIGN_OR_RETURN(const auto job, TestJob::Create({&bench.chip, 1}, program, bench.room));
  BERTH_ASSIGN_OR_RETURN(Completion best, job->Run(bench));
  const Time deadline = Clock::now() + std::chrono::seconds(1);
  for (int runs = 1; runs == 1 || ((runs < kRuns || is_slow(best)) && Clock::now() < deadline);
       ++runs) {
    BERTH_ASSIGN_OR_RETURN(const Completion next, job->Run(bench));
    for (const auto time : {&Completion::upload, &Completion::compute, &Completion::download})
      best.*time = std::min(best.*time, next.*time);
  }
  return best;
}

// The longest that `amount` may take before its rate is slow.
Duration PatienceFor(const Rates& usual, const std::string& name, double amount) {
  if (!usual.contains(name)) return Duration::max();
  return std::chrono::duration_cast<Duration>(
      std::chrono::duration<double>(std::min(amount / (usual.at(name) * kSlowShare), 1e6)));
}

}  // namespace

absl::StatusOr<Duration> TimeMatmul(const Bench& bench, const MatmulShape& shape,
                                    Duration patience) {
  const berth_tensor x = MakeTensor(BERTH_TYPE_F32, {shape.rows, shape.inputs});
  const berth_tensor weight = MakeTensor(shape.type, {shape.outputs, shape.inputs});
  const berth_tensor out = MakeTensor(BERTH_TYPE_F32, {shape.rows, shape.outputs});
  Command matmul = Completed({.op = BERTH_OP_MATMUL, .attributes = {BERTH_ACTIVATION_NONE}});
  matmul.operands[BERTH_MATMUL_X] = {.space = BERTH_SPACE_WORKSPACE, .tensor = x};
  matmul.operands[BERTH_MATMUL_WEIGHT] = {.space = BERTH_SPACE_PARAMETER, .tensor = weight};
  matmul.operands[BERTH_MATMUL_OUT] = {
      .space = BERTH_SPACE_WORKSPACE, .location = TensorBytes(x), .tensor = out};
  BERTH_RETURN_IF_ERROR(bench.chip.driver->CheckSupport(bench.chip.index, matmul));
  BERTH_ASSIGN_OR_RETURN(
      const Completion best,
      Fastest(bench, {{matmul}, TensorBytes(x) + TensorBytes(out), {{0, {weight}}}},
              [&](const Completion& times) { return times.compute > patience; }));
  return best.compute;
}

absl::StatusOr<Rates> MeasureRates(const Bench& bench, const Rates& usual) {
  Rates rates;
  for (const auto& [name, shape] : {std::pair("arithmetic", kArithmetic), {"memory", kStream}}) {
    const double weights = 1.0 * shape.outputs * shape.inputs;
    const double amount = shape.rows > 1 ? 2 * weights * shape.rows : weights * sizeof(float);
    const absl::StatusOr<Duration> time =
        TimeMatmul(bench, shape, PatienceFor(usual, name, amount));
    if (CannotRun(time.status())) continue;
    BERTH_RETURN_IF_ERROR(time.status());
    rates[name] = amount / ToSeconds(*time);
  }
  const absl::StatusOr<Completion> best =
      Fastest(bench, {.block_bytes = kTransferBytes}, [&](const Completion& times) {
        return times.upload > PatienceFor(usual, "upload", kTransferBytes) ||
               times.download > PatienceFor(usual, "download", kTransferBytes);
      });
  if (CannotRun(best.status())) return rates;
  BERTH_RETURN_IF_ERROR(best.status());
  for (const auto& [name, time] :
       {std::pair("upload", best->upload), {"download", best->download}}) {
    if (time > Duration()) rates[name] = kTransferBytes / ToSeconds(time);
  }
  return rates;
}

std::string DescribeRate(const std::string& name, double rate) {
  return absl::StrFormat("%s %.3g %s/s", name, rate / 1e9, name == "arithmetic" ? "GFLOP" : "GB");
}

Rates UsualRates(const std::vector<Rates>& history) {
  std::map<std::string, std::vector<double>> by_name;
  for (const Rates& rates : history) {
    for (const auto& [name, rate] : rates) {
      if (rate > 0) by_name[name].push_back(rate);
    }
  }
  Rates usual;
  for (auto& [name, rates] : by_name) usual[name] = Percentile(rates, 50);
  return usual;
}

}  // namespace berth
