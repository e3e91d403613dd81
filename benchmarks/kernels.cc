// The hot CPU kernels on one thread, at the shapes of Qwen3-0.6B. Weights stay in the
// caches here, so these show arithmetic and not memory bandwidth.

#include <numeric>

#include "absl/log/check.h"
#include "base/host.h"
#include "benchmark/benchmark.h"
#include "kernels/cpu/bound_case.h"
#include "kernels/cpu/instruction_set.h"

namespace berth::cpu {
namespace {

void Time(benchmark::State& state, BoundCase& bound, double operations) {
  for ([[maybe_unused]] auto iteration : state) bound.Run(bound.op_case().commands().back());
  state.counters["OP/s"] =
      benchmark::Counter(operations, benchmark::Counter::kIsIterationInvariantRate);
  state.SetLabel(std::string(CurrentInstructionSet().name));
}

void Matmul(benchmark::State& state, uint32_t type) {
  const auto rows = static_cast<uint32_t>(state.range(0));
  const auto depth = static_cast<uint32_t>(state.range(1));
  const auto width = static_cast<uint32_t>(state.range(2));
  OpCase op_case(1);
  op_case.Add(BERTH_OP_MATMUL, {{'r', rows}, {'k', depth}, {'n', width}}, type).attributes[0] =
      BERTH_ACTIVATION_NONE;
  BoundCase bound(std::move(op_case), 0, 1);
  Time(state, bound, 2.0 * rows * depth * width);
}

void MatmulShapes(benchmark::Benchmark* shapes) {
  shapes->ArgNames({"rows", "k", "n"})
      ->Args({1, 1024, 1024})
      ->Args({256, 1024, 3072})
      ->Args({256, 3072, 1024});
}
BENCHMARK_CAPTURE(Matmul, q8, BERTH_TYPE_Q8_0)->Apply(MatmulShapes);
BENCHMARK_CAPTURE(Matmul, q4, BERTH_TYPE_Q4_0)->Apply(MatmulShapes);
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
  Time(state, bound, 4.0 * 16 * 128 * rows * (kContext - (rows - 1) / 2.0));
}
BENCHMARK(PagedAttention)->ArgName("rows")->Arg(1)->Arg(256);

}  // namespace
}  // namespace berth::cpu

// BERTH_INSTRUCTIONS=AVX2 chooses an instruction set other than the host's best.
int main(int argc, char** argv) {
  if (const auto name = berth::EnvironmentVariable("BERTH_INSTRUCTIONS"))
    CHECK_OK(berth::cpu::UseInstructionSet(*name));
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
