// The hot CPU kernels on one thread, at the shapes of Qwen3-0.6B. Weights stay in the
// caches here, so these show arithmetic and not memory bandwidth.

#include <numeric>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "base/host.h"
#include "benchmark/benchmark.h"
#include "benchmarks/limits.h"
#include "kernels/cpu/bound_case.h"
#include "kernels/cpu/instruction_set.h"

namespace berth::cpu {
namespace {

void Time(benchmark::State& state, BoundCase& bound, double operations, uint32_t type) {
  const double peak = PeakOperations(type);
  for ([[maybe_unused]] auto iteration : state) bound.Run(bound.op_case().commands().back());
  state.counters["OP/s"] = {operations, benchmark::Counter::kIsIterationInvariantRate};
  state.counters["share_of_peak"] = {operations / peak,
                                     benchmark::Counter::kIsIterationInvariantRate};
}

void Matmul(benchmark::State& state, uint32_t type) {
  const auto rows = static_cast<uint32_t>(state.range(0));
  const auto depth = static_cast<uint32_t>(state.range(1));
  const auto width = static_cast<uint32_t>(state.range(2));
  OpCase op_case(1);
  op_case.Add(BERTH_OP_MATMUL, {{'r', rows}, {'k', depth}, {'n', width}}, type).attributes[0] =
      BERTH_ACTIVATION_NONE;
  BoundCase bound(std::move(op_case), 0, 1);
  Time(state, bound, 2.0 * rows * depth * width, type);
}

void MatmulShapes(benchmark::Benchmark* shapes) {
  shapes->ArgNames({"rows", "k", "n"})
      ->Args({1, 1024, 1024})
      ->Args({256, 1024, 3072})
      ->Args({256, 3072, 1024});
}
BENCHMARK_CAPTURE(Matmul, q8, BERTH_TYPE_Q8_0)->Apply(MatmulShapes);
BENCHMARK_CAPTURE(Matmul, q4, BERTH_TYPE_Q4_0)->Apply(MatmulShapes);
BENCHMARK_CAPTURE(Matmul, q5, BERTH_TYPE_Q5_0)->Apply(MatmulShapes);
BENCHMARK_CAPTURE(Matmul, q4_k, BERTH_TYPE_Q4_K)->Apply(MatmulShapes);
BENCHMARK_CAPTURE(Matmul, q6_k, BERTH_TYPE_Q6_K)->Apply(MatmulShapes);
BENCHMARK_CAPTURE(Matmul, bf16, BERTH_TYPE_BF16)->Apply(MatmulShapes);
BENCHMARK_CAPTURE(Matmul, f32, BERTH_TYPE_F32)->Apply(MatmulShapes);

// The last `rows` rows of a context of 512.
void PagedAttention(benchmark::State& state) {
  constexpr uint32_t kContext = 512;
  const auto rows = static_cast<uint32_t>(state.range(0));
  Letters letters = {{'l', 1}, {'g', 8}, {'m', 2}, {'d', 128}, {'s', 64}, {'p', 8}};
  OpCase op_case(1);
  for (const auto& [op, count] :
       {std::pair(BERTH_OP_STORE_KV, kContext), std::pair(BERTH_OP_PAGED_ATTENTION, rows)}) {
    letters['t'] = count;
    const Command& command = op_case.Add(op, letters, BERTH_TYPE_F16);
    const auto positions = op_case.View<int32_t>(command.operands[BERTH_PAGED_POSITIONS]);
    const auto pages = op_case.View<int32_t>(command.operands[BERTH_PAGED_PAGES]);
    std::iota(positions.begin(), positions.end(), kContext - count);
    std::iota(pages.begin(), pages.end(), 0);
  }
  BoundCase bound(std::move(op_case), letters['p'], 1);
  bound.RunAll();
  Time(state, bound, 4.0 * 16 * 128 * rows * (kContext - (rows - 1) / 2.0), BERTH_TYPE_F32);
}
BENCHMARK(PagedAttention)->ArgName("rows")->Arg(1)->Arg(256);

// One of two chips' work: one command, or else the sum of the parts, the residual and the norm.
void AllReduce(benchmark::State& state) {
  const bool is_fused = state.range(1) != 0;
  const Letters letters = {{'r', state.range(0)}, {'d', 1024}, {'c', 2}};
  OpCase op_case(1);
  if (!is_fused) {
    op_case.Add(BERTH_OP_MIX, letters, BERTH_TYPE_F32).operands[BERTH_MIX_RESIDUAL] = {};
    op_case.Add(BERTH_OP_MIX, {{'r', state.range(0)}, {'d', 1024}, {'c', 1}}, BERTH_TYPE_F32);
  }
  op_case.Add(is_fused ? BERTH_OP_ALL_REDUCE_NORM : BERTH_OP_RMS_NORM, letters, BERTH_TYPE_F32);
  BoundCase bound(std::move(op_case), 0, 2);
  for ([[maybe_unused]] auto iteration : state) bound.RunAll();
}
BENCHMARK(AllReduce)->ArgNames({"rows", "fused"})->ArgsProduct({{1, 256}, {0, 1}})->UseRealTime();

}  // namespace
}  // namespace berth::cpu

// BERTH_INSTRUCTIONS=AVX2 chooses an instruction set other than the host's best.
int main(int argc, char** argv) {
  CHECK_OK(berth::cpu::UseInstructionSetOfEnvironment());
  benchmark::AddCustomContext("instructions",
                              std::string(berth::cpu::CurrentInstructionSet().name));
  benchmark::AddCustomContext("read_bytes_per_s",
                              absl::StrCat(berth::cpu::ReadBandwidth(berth::UsableCores())));
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
