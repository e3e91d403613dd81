#include "kernels/cpu/kernels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "kernels/cpu/general_ops.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/ops.h"

namespace berth::cpu {
namespace {

void Embed(const Call& call) {
  const berth_tensor& table = call.command.tensor(BERTH_EMBED_TABLE);
  const size_t width = table.dimensions[1];
  const auto* ids = call.Find<const uint32_t>(BERTH_EMBED_IDS);
  const float* addend = call.Find(BERTH_EMBED_ADDEND);
  call.ForEachRow([&](size_t row) {
    const std::span out(call.Find<float>(BERTH_EMBED_OUT) + row * width, width);
    const size_t id = ids != nullptr ? ids[row] : row % table.dimensions[0];
    if (id < table.dimensions[0]) {
      UnpackRow(table, call.Find<const std::byte>(BERTH_EMBED_TABLE), id, out);
    } else {
      std::ranges::fill(out, 0);
    }
    for (size_t i = 0; addend != nullptr && i < width; ++i) out[i] += addend[row * width + i];
  });
}

void Gather(const Call& call) {
  const size_t width = call.command.dimension(BERTH_GATHER_X, 1);
  const auto* ids = call.Find<const uint32_t>(BERTH_GATHER_IDS);
  call.ForEachRow([&](size_t row) {
    float* out = call.Find<float>(BERTH_GATHER_OUT) + row * width;
    if (ids[row] < call.command.dimension(BERTH_GATHER_X, 0)) {
      std::copy_n(call.Find(BERTH_GATHER_X) + ids[row] * width, width, out);
    } else {
      std::fill_n(out, width, 0);
    }
  });
}

void Pool(const Call& call) {
  const size_t length = call.command.dimension(BERTH_POOL_MASK, 1);
  const size_t width = call.command.dimension(BERTH_POOL_OUT, 1);
  const size_t most = call.command.attributes[0] != 0 ? 1 : length;
  call.ForEachRow([&](size_t lane) {
    const std::span out(call.Find<float>(BERTH_POOL_OUT) + lane * width, width);
    std::ranges::fill(out, 0);
    size_t count = 0;
    for (size_t row = lane * length; row < (lane + 1) * length && count < most; ++row) {
      if (call.Find<const int32_t>(BERTH_POOL_MASK)[row] == 0) continue;
      const float* x = call.Find(BERTH_POOL_X) + row * width;
      for (size_t i = 0; i < width; ++i) out[i] += x[i];
      ++count;
    }
    for (float& value : out) value /= static_cast<float>(std::max<size_t>(count, 1));
    if (call.command.attributes[1] == 0) return;
    const float norm = std::sqrt(std::inner_product(out.begin(), out.end(), out.begin(), 0.0F));
    const float divisor = std::isfinite(norm) ? std::max(norm, 1e-12F) : NAN;
    for (float& value : out) value /= divisor;
  });
}

void Concat(const Call& call) {
  const size_t left = call.command.dimension(BERTH_CONCAT_LEFT, 1);
  const size_t right = call.command.dimension(BERTH_CONCAT_RIGHT, 1);
  call.ForEachRow([&](size_t row) {
    float* out = call.Find<float>(BERTH_CONCAT_OUT) + row * (left + right);
    std::copy_n(call.Find(BERTH_CONCAT_LEFT) + row * left, left, out);
    std::copy_n(call.Find(BERTH_CONCAT_RIGHT) + row * right, right, out + left);
  });
}

void Route(const Call& call) {
  const size_t experts = call.command.dimension(BERTH_ROUTE_SCORES, 1);
  const size_t count = call.command.dimension(BERTH_ROUTE_CHOICES, 1);
  call.ForEachRow([&](size_t row) {
    const std::span scores(call.Find(BERTH_ROUTE_SCORES) + row * experts, experts);
    float* choices = call.Find<float>(BERTH_ROUTE_CHOICES) + row * count;
    const std::span gates(call.Find<float>(BERTH_ROUTE_GATES) + row * count, count);
    const auto precedes = [&](size_t left, size_t right) {
      return scores[left] > scores[right] || (scores[left] == scores[right] && left < right);
    };
    std::fill_n(choices, count, -1);
    if (!std::ranges::all_of(scores, [](float score) { return std::isfinite(score); })) {
      std::ranges::fill(gates, NAN);
      return;
    }
    const float highest = std::ranges::max(scores);
    std::ranges::fill(gates, 0);
    for (size_t j = 0, last = 0; j < std::min(count, experts); ++j) {
      size_t best = experts;
      for (size_t i = 0; i < experts; ++i) {
        if ((j == 0 || precedes(last, i)) && (best == experts || precedes(i, best))) best = i;
      }
      choices[j] = static_cast<float>(best) - static_cast<float>(call.command.attributes[1]);
      gates[j] = std::exp(scores[last = best] - highest);
    }
    float total = std::accumulate(gates.begin(), gates.end(), 0.0F);
    if (call.command.attributes[0] == 0) {
      total = 0;
      for (const float score : scores) total += std::exp(score - highest);
    }
    for (float& gate : gates) gate /= total;
  });
}

void Mix(const Call& call) {
  const size_t count = call.command.dimension(BERTH_MIX_X, 1);
  const size_t width = call.command.dimension(BERTH_MIX_X, 2);
  const float* gates = call.Find(BERTH_MIX_GATES);
  const float* residual = call.Find(BERTH_MIX_RESIDUAL);
  call.ForEachRow([&](size_t row) {
    float* __restrict out = call.Find<float>(BERTH_MIX_OUT) + row * width;
    residual != nullptr ? std::copy_n(residual + row * width, width, out)
                        : std::fill_n(out, width, 0);
    for (size_t pair = row * count; pair < (row + 1) * count; ++pair) {
      const float gate = gates != nullptr ? gates[pair] : 1;
      const float* x = call.Find(BERTH_MIX_X) + pair * width;
      for (size_t i = 0; i < width; ++i) out[i] += gate * x[i];
    }
  });
}

void Sinkhorn(const Call& call) {
  const size_t size = call.command.dimension(BERTH_UNARY_X, 1);
  const auto epsilon = static_cast<float>(call.command.attributes[0]);
  call.ForEachRow([&](size_t row) {
    float* out = call.Find<float>(BERTH_UNARY_OUT) + row * size * size;
    const auto normalize = [&](size_t along, size_t across, float added) {
      for (size_t line = 0; line < size; ++line) {
        float sum = added;
        for (size_t i = 0; i < size; ++i) sum += out[line * across + i * along];
        for (size_t i = 0; i < size; ++i) out[line * across + i * along] /= sum;
      }
    };
    for (size_t line = 0; line < size; ++line) {
      const std::span x(call.Find(BERTH_UNARY_X) + (row * size + line) * size, size);
      const float highest = std::ranges::max(x);
      for (size_t i = 0; i < size; ++i)
        out[line * size + i] = std::isfinite(x[i]) ? std::exp(x[i] - highest) : NAN;
    }
    normalize(1, size, 0);
    for (float& value : std::span(out, size * size)) value += epsilon;
    for (int round = 0; round <= call.command.attributes[1]; ++round) {
      if (round > 0) normalize(1, size, epsilon);
      normalize(size, 1, epsilon);
    }
  });
}

void AllToAll(const Call& call) {
  const size_t size = ElementCount(call.command.tensor(BERTH_UNARY_X)) / call.rows;
  const auto piece = static_cast<size_t>(call.command.attributes[0]);
  const std::span parts = call.bindings.regions.parts;
  call.pool.Run(call.rows, [&](size_t chip, size_t /*thread*/) {
    float* out = call.Find<float>(BERTH_UNARY_OUT) + chip * size;
    chip < parts.size() ? std::copy_n(parts[chip] + piece * size, size, out)
                        : std::fill_n(out, size, 0);
  });
}

void PlainMatmul(const Call& call) { SuitsFloatMatmul(call) ? FloatMatmul(call) : Matmul(call); }

uint64_t StoreKvScratch(const Command& command, size_t threads) {
  return SaturatingMultiply(StoreKvScratchBytesPerThread(command), threads);
}

struct Kernel {
  uint32_t op;
  void (*run)(const Call& call);
  uint64_t (*scratch_bytes)(const Command& command, size_t threads) = nullptr;
};

constexpr auto kKernels = std::to_array<Kernel>({
    {BERTH_OP_EMBED, Embed},
    {BERTH_OP_GATHER, Gather},
    {BERTH_OP_RMS_NORM, Norm},
    {BERTH_OP_LAYER_NORM, Norm},
    {BERTH_OP_MATMUL, PlainMatmul, MatmulScratchBytes},
    {BERTH_OP_GATED_MATMUL, Matmul, MatmulScratchBytes},
    {BERTH_OP_STORE_KV, StoreKv, StoreKvScratch},
    {BERTH_OP_PAGED_ATTENTION, PagedAttention, PagedAttentionScratchBytes},
    {BERTH_OP_ALL_REDUCE_NORM, AllReduceNorm},
    {BERTH_OP_ATTENTION, Attention, AttentionScratchBytes},
    {BERTH_OP_POOL, Pool},
    {BERTH_OP_CONCAT, Concat},
    {BERTH_OP_ROUTE, Route},
    {BERTH_OP_EXPERT_GATED_MATMUL, Matmul, MatmulScratchBytes},
    {BERTH_OP_EXPERT_MATMUL, Matmul, MatmulScratchBytes},
    {BERTH_OP_MIX, Mix},
    {BERTH_OP_ELEMENTWISE, Elementwise},
    {BERTH_OP_COPY, Copy},
    {BERTH_OP_CAST, Cast},
    {BERTH_OP_TAKE, Take},
    {BERTH_OP_REDUCE, Reduce},
    {BERTH_OP_SOFTMAX, Softmax, LineScratchBytes},
    {BERTH_OP_TOP_K, TopK, LineScratchBytes},
    {BERTH_OP_RESIZE, Resize},
    {BERTH_OP_BATCH_MATMUL, BatchMatmul, BatchMatmulScratchBytes},
    {BERTH_OP_CONVOLUTION, Convolution, ConvolutionScratchBytes},
    {BERTH_OP_WINDOW_POOL, WindowPool, WindowPoolScratchBytes},
    {BERTH_OP_DENSE_ATTENTION, DenseAttention, DenseAttentionScratchBytes},
    {BERTH_OP_GROUPED_MATMUL, Matmul, MatmulScratchBytes},
    {BERTH_OP_ROTATE_HEADS, RotateHeads},
    {BERTH_OP_SINKHORN, Sinkhorn},
    {BERTH_OP_ALL_TO_ALL, AllToAll},
    {BERTH_OP_STORE_ENTRIES, StoreEntries},
    {BERTH_OP_LATENT_ATTENTION, LatentAttention, EntryScratchBytes},
    {BERTH_OP_SELECT_ENTRIES, SelectEntries, EntryScratchBytes},
    {BERTH_OP_CAUSAL_CONVOLUTION, CausalConvolution},
    {BERTH_OP_DELTA_RULE, DeltaRule, DeltaRuleScratchBytes},
    {BERTH_OP_POOL_BLOCKS, PoolBlocks},
});

const Kernel* FindKernel(uint32_t op) {
  const auto* kernel = std::ranges::find(kKernels, op, &Kernel::op);
  return kernel != kKernels.end() ? kernel : nullptr;
}

}  // namespace

bool HasKernel(uint32_t op) { return FindKernel(op) != nullptr; }

uint64_t ScratchBytes(const Command& command, size_t threads) {
  const Kernel& kernel = *FindKernel(command.op);
  return kernel.scratch_bytes != nullptr ? kernel.scratch_bytes(command, threads) : 0;
}

void Execute(const Command& command, const Bindings& bindings, ThreadPool& pool) {
  const Call call = {command, bindings, pool, bindings.regions.LiveRows(command)};
  if (call.rows > 0) FindKernel(command.op)->run(call);
}

}  // namespace berth::cpu
