// The dispatches of the ops that transformers are made of.

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "kernels/gpu/encoder.h"
#include "kernels/tensor.h"

namespace berth::gpu {
namespace {

// Beyond this, a tile reads the weights less often than a matvec for each row.
constexpr uint32_t kMostMatvecRows = 4;
constexpr uint32_t kMostSplits = 32;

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

void BindExperts(Encoder& op) {
  const Command& command = op.command;
  const bool is_gated = command.op == BERTH_OP_EXPERT_GATED_MATMUL;
  op.addresses[kWeights] = op.Address(BERTH_EXPERT_WEIGHT);
  op.addresses[kBias] = op.addresses[kUpBiasOrResidual] = 0;
  op.addresses[kUpWeights] = is_gated ? op.Address(BERTH_EXPERT_GATED_UP) : 0;
  op.addresses[kChoices] = op.Address(BERTH_EXPERT_CHOICES);
  op.addresses[kSlots] = op.Address(BERTH_EXPERT_SLOTS);
  op.numbers[kChoiceCount] = command.dimension(BERTH_EXPERT_CHOICES, 1);
  op.numbers[kSlotCount] = command.dimension(BERTH_EXPERT_WEIGHT, 0);
  op.numbers[kExpertCount] = command.has(BERTH_EXPERT_SLOTS)
                                 ? command.dimension(BERTH_EXPERT_SLOTS, 0)
                                 : op.numbers[kSlotCount];
  if (is_gated) op.numbers[kChoicesPerInput] = op.numbers[kChoiceCount];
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
  return AddOnRows(op, "Norm", 0, false);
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
  const uint32_t tiles = op.command.dimension(2, 0) * op.numbers[kKeyHeads] *
                         Whole(op.numbers[kLaneRows] * op.numbers[kMembers], 4);
  const auto window =
      static_cast<uint64_t>(is_paged ? op.command.attributes[BERTH_WINDOW_LENGTH] : 0);
  uint64_t positions = uint64_t{op.numbers[kLanePages]} * op.numbers[kPageLength];
  if (window > 0) positions = std::min(positions, window);
  const uint32_t splits =
      std::clamp<uint64_t>(std::min<uint64_t>(op.tuning.busy_groups / tiles, positions / kThreads),
                           1, is_paged ? kMostSplits : 1);
  op.numbers[kSplits] = splits;
  op.addresses[kWindow] = window;
  op.addresses[BERTH_PAGED_OUT] = op.Address(ResultIndex(op.command.op));
  op.addresses[kScratch] = op.bindings.scratch;
  op.Add("Attention", is_paged ? KernelType(op.command) : kUnpaged, tiles * splits);
  if (splits == 1) return absl::OkStatus();
  op.scratch_bytes = RowCount(op.result()) * splits * (op.numbers[kWidth] + 2) * sizeof(float);
  op.Add("JoinSplits", kF32, RowCount(op.result()));
  return absl::OkStatus();
}

absl::Status EncodeMatmul(Encoder& op) {
  static_assert(kUpWeights == BERTH_GATED_UP && kUpBiasOrResidual == BERTH_GATED_UP_BIAS);
  const Command& command = op.command;
  const bool has_experts = IsExpertOp(command.op);
  // Experts are tiled once a few rows can be expected for each.
  const bool is_tiled = op.numbers[kRows] > (has_experts ? 4 : 1) * kMostMatvecRows;
  op.numbers[kDepth] = RowLength(command.tensor(kInput));
  op.numbers[kChoiceCount] = op.numbers[kChoicesPerInput] = 1;
  if (has_experts) BindExperts(op);
  if (command.op == BERTH_OP_GROUPED_MATMUL) {
    op.addresses[kBias] = 0;
    op.numbers[kChoiceCount] = op.numbers[kSlotCount] = command.dimension(BERTH_GROUPED_WEIGHT, 0);
  }
  if (command.op == BERTH_OP_MATMUL)
    op.addresses[kUpBiasOrResidual] = std::exchange(op.addresses[kUpWeights], 0);
  uint32_t parts = Whole(op.numbers[kRows], kTileRows);
  if (op.numbers[kSlotCount] > 0 && is_tiled) {
    parts = op.numbers[kSlotCount] + 1;
    op.scratch_bytes = parts * (RowCount(op.result()) + 1) * sizeof(uint32_t);
    op.addresses[kResult] = op.bindings.scratch;
    op.Add("SortByExpert", kF32, parts);
    op.addresses[kScratch] = op.bindings.scratch;
  }
  op.addresses[kResult] = op.Address(ResultIndex(command.op));
  const uint32_t columns = op.addresses[kUpWeights] != 0 ? 2 : 4;
  if (is_tiled) {
    op.Add("Tile", KernelType(command), parts * Whole(op.numbers[kWidth], 16 * columns));
  } else {
    op.Add("Matvec", KernelType(command),
           RowCount(op.result()) * Whole(op.numbers[kWidth], op.numbers[kTasks] * columns));
  }
  return absl::OkStatus();
}

}  // namespace berth::gpu
