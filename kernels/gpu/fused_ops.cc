// The dispatches of the ops that transformers are made of.

#include <algorithm>

#include "base/status.h"
#include "kernels/gpu/encoder.h"
#include "kernels/tensor.h"

namespace berth::gpu {
namespace {

// Of a decode step's attention, if several workgroups share a row's chunks.
constexpr uint64_t kMostChunkBytes = uint64_t{64} << 20;

// A workgroup for each row, or for each stretch of one.
absl::Status AddOnRows(Encoder& op, std::string_view kernel, uint32_t depth, bool has_stretches) {
  op.numbers[kDepth] = depth;
  op.Add(kernel, kF32,
         op.numbers[kRows] * (has_stretches ? Whole(op.numbers[kWidth], kStretch) : 1));
  return absl::OkStatus();
}

absl::Status BindHeads(Encoder& op) {
  if (op.numbers[kWidth] > kMostHeadWidth) {
    return Unimplemented("on a GPU, a head has at most ", kMostHeadWidth, " dimensions, not ",
                         op.numbers[kWidth]);
  }
  const Command& command = op.command;
  const bool is_paged = command.op != BERTH_OP_ATTENTION;
  op.numbers[kLaneRows] = command.dimension(2, 1);
  op.numbers[kLanePages] = is_paged ? command.dimension(BERTH_PAGED_PAGES, 1) : 1;
  op.numbers[kPageLength] = is_paged ? command.dimension(BERTH_PAGED_KV, 0) : op.numbers[kLaneRows];
  op.numbers[kPageCount] = is_paged ? op.PageCount(BERTH_PAGED_KV) : 0;
  op.numbers[kKeyHeads] = op.result().dimensions[1];
  op.numbers[kMembers] = op.result().dimensions[2];
  return absl::OkStatus();
}

}  // namespace

absl::Status EncodeEmbed(Encoder& op) {
  op.numbers[kFirstAttribute] = KernelType(op.command);
  return AddOnRows(op, "Embed", op.command.dimension(BERTH_EMBED_TABLE, 0), true);
}

absl::Status EncodeGather(Encoder& op) {
  return AddOnRows(op, "Gather", op.command.dimension(BERTH_GATHER_X, 0), true);
}

absl::Status EncodeConcat(Encoder& op) {
  return AddOnRows(op, "Concat", op.command.dimension(BERTH_CONCAT_LEFT, 1), true);
}

absl::Status EncodeMix(Encoder& op) {
  return AddOnRows(op, "Mix", op.command.dimension(BERTH_MIX_X, 1), true);
}

absl::Status EncodePool(Encoder& op) {
  return AddOnRows(op, "Pool", op.command.dimension(BERTH_POOL_MASK, 1), false);
}

absl::Status EncodeRoute(Encoder& op) {
  return AddOnRows(op, "Route", op.command.dimension(BERTH_ROUTE_SCORES, 1), false);
}

absl::Status EncodeNorm(Encoder& op) {
  op.numbers[kSecondAttribute] = op.command.op == BERTH_OP_LAYER_NORM ? 1 : 0;
  op.numbers[kParts] = std::clamp(op.tuning.busy_groups / 4 / op.numbers[kRows], 1U,
                                  Whole(op.numbers[kWidth], 4 * kThreads));
  op.Add("Norm", kF32, op.numbers[kRows] * op.numbers[kParts]);
  return absl::OkStatus();
}

absl::Status EncodeRotateHeads(Encoder& op) {
  const Command& command = op.command;
  op.numbers[kHeadCount] = command.dimension(BERTH_ROTATE_X, 1);
  op.numbers[kRotated] =
      command.has(BERTH_ROTATE_ROTATION) ? command.dimension(BERTH_ROTATE_ROTATION, 1) : 0;
  op.Add("RotateHeads", kF32, Whole(RowCount(op.result()), op.numbers[kTasks]));
  return absl::OkStatus();
}

absl::Status EncodeSinkhorn(Encoder& op) {
  const uint64_t size = op.numbers[kWidth];
  op.Add("Sinkhorn", kF32, Whole(op.numbers[kRows], kThreads),
         5 * size * size * (op.numbers[kSecondAttribute] + 2));
  return absl::OkStatus();
}

absl::Status EncodeStoreKv(Encoder& op) {
  BERTH_RETURN_IF_ERROR(BindHeads(op));
  op.Add("StoreKv", KernelType(op.command),
         op.numbers[kRows] * Whole(op.command.dimension(BERTH_STORE_QKV, 1), op.numbers[kTasks]));
  return absl::OkStatus();
}

absl::Status EncodeAttention(Encoder& op) {
  BERTH_RETURN_IF_ERROR(BindHeads(op));
  const bool is_paged = op.command.op == BERTH_OP_PAGED_ATTENTION;
  const uint32_t width = op.numbers[kWidth];
  const bool is_decode = is_paged && op.numbers[kLaneRows] == 1;
  const uint32_t queries = op.numbers[kLaneRows] * op.numbers[kMembers];
  const bool is_tiled = !is_decode && queries > 4 && width <= kMostHeadWidth / 2;
  const uint32_t tiles =
      op.command.dimension(2, 0) * op.numbers[kKeyHeads] * Whole(queries, is_tiled ? 8 : 4);
  const auto window =
      static_cast<uint32_t>(is_paged ? op.command.attributes[BERTH_WINDOW_LENGTH] : 0);
  const uint32_t positions =
      std::min<uint64_t>(uint64_t{op.numbers[kLanePages]} * op.numbers[kPageLength], INT32_MAX);
  const uint64_t room = MostChunks(std::min<uint32_t>(window, INT32_MAX), positions);
  const uint64_t chunks = std::min<uint64_t>(room, MostChunks(0, positions));
  const uint64_t chunk_bytes = RowCount(op.result()) * room * (width + 2) * sizeof(float);
  const uint32_t splits = is_decode && chunk_bytes <= kMostChunkBytes
                              ? std::clamp<uint64_t>(2 * op.tuning.busy_groups / tiles, 1, chunks)
                              : 1;
  op.numbers[kSplits] = splits;
  op.addresses[kWindow] = window;
  op.addresses[BERTH_PAGED_OUT] = op.Address(ResultIndex(op.command.op));
  op.addresses[kScratch] = op.bindings.scratch;
  op.operations = 4.0 * kThreads * static_cast<double>(chunks * ElementCount(op.result()));
  const uint64_t rounds_in_a_chunk =
      width / 4 + 4 * kThreads / op.tuning.subgroup_size + 8 * kThreads / width + 16;
  op.Add(is_tiled ? "TiledAttention" : "Attention", is_paged ? KernelType(op.command) : kUnpaged,
         tiles * splits, chunks / splits * rounds_in_a_chunk);
  if (splits == 1) return absl::OkStatus();
  op.scratch_bytes = chunk_bytes;
  op.Add("JoinChunks", kF32, RowCount(op.result()));
  return absl::OkStatus();
}

}  // namespace berth::gpu
