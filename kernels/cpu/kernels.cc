#include "kernels/cpu/kernels.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/log/log.h"
#include "base/arithmetic.h"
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
    for (float& value : out) value /= std::max(norm, 1e-12F);
  });
}

}  // namespace

uint64_t ScratchBytes(const Command& command, size_t threads) {
  switch (command.op) {
    case BERTH_OP_MATMUL:
    case BERTH_OP_GATED_MATMUL:
      return MatmulScratchBytes(command);
    case BERTH_OP_STORE_KV:
      return SaturatingMultiply(StoreKvScratchBytesPerThread(command), threads);
    case BERTH_OP_PAGED_ATTENTION:
      return PagedAttentionScratchBytes(command, threads);
    case BERTH_OP_ATTENTION:
      return AttentionScratchBytes(command, threads);
    default:
      return 0;
  }
}

void Execute(const Command& command, const Bindings& bindings, ThreadPool& pool) {
  const Call call = {command, bindings, pool, bindings.regions.LiveRows(command)};
  if (call.rows == 0) return;
  switch (command.op) {
    case BERTH_OP_EMBED:
      return Embed(call);
    case BERTH_OP_GATHER:
      return Gather(call);
    case BERTH_OP_RMS_NORM:
    case BERTH_OP_LAYER_NORM:
      return Norm(call);
    case BERTH_OP_MATMUL:
    case BERTH_OP_GATED_MATMUL:
      return Matmul(call);
    case BERTH_OP_STORE_KV:
      return StoreKv(call);
    case BERTH_OP_PAGED_ATTENTION:
      return PagedAttention(call);
    case BERTH_OP_ALL_REDUCE_NORM:
      return AllReduceNorm(call);
    case BERTH_OP_ATTENTION:
      return Attention(call);
    case BERTH_OP_POOL:
      return Pool(call);
    default:
      LOG(FATAL) << "op " << command.op << " has no CPU kernel";
  }
}

}  // namespace berth::cpu
