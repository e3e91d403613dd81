// The dispatches of the ops that keep state in BERTH_SPACE_STATE.

#include "base/status.h"
#include "kernels/gpu/encoder.h"
#include "kernels/gpu/layout.h"
#include "kernels/state_tables.h"
#include "kernels/tensor.h"

namespace berth::gpu {
namespace {

// Keeps counts of entries exact as floats.
constexpr uint64_t kMostEntries = uint64_t{1} << 24;

// Adds the row of the table for the cache whose pages are operand `pages`.
absl::Status AddCache(Encoder& op, size_t pages, double block_length) {
  const Command& command = op.command;
  op.numbers[kLaneRows] = command.dimension(BERTH_STATE_POSITIONS, 1);
  op.numbers[kDepth] = command.dimension(BERTH_STATE, 1);
  op.numbers[kHeadCount] = command.dimension(BERTH_STATE_X, 1);
  if (!command.has(pages)) {
    op.table.push_back({0, 1, 0, 1});
    return absl::OkStatus();
  }
  const TableRow& row = op.table.emplace_back(
      TableRow{command.tensor(pages).dimensions[1], command.tensor(pages + 1).dimensions[0],
               op.PageCount(pages + 1), static_cast<uint32_t>(block_length)});
  if (uint64_t{row[0]} * row[1] <= kMostEntries) return absl::OkStatus();
  return Unimplemented("on a GPU, a lane has at most ", kMostEntries, " entries");
}

// Returns the number of lanes.
uint32_t BindSlots(Encoder& op, uint32_t depth) {
  op.numbers[kLaneRows] = op.command.dimension(BERTH_STATE_POSITIONS, 1);
  op.numbers[kDepth] = depth;
  op.numbers[kPageCount] = op.PageCount(BERTH_STATE);
  op.table = {{static_cast<uint32_t>(StatePageBytes(op.command.tensor(BERTH_STATE)) / 16)}};
  return op.command.dimension(BERTH_STATE_POSITIONS, 0);
}

}  // namespace

absl::Status EncodeStoreEntries(Encoder& op) {
  BERTH_RETURN_IF_ERROR(AddCache(op, BERTH_STATE_TABLE, op.command.attributes[0]));
  op.Add("StoreEntries", KernelType(op.command), op.command.dimension(BERTH_STATE_X, 0));
  return absl::OkStatus();
}

absl::Status EncodeLatentAttention(Encoder& op) {
  const Command& command = op.command;
  BERTH_RETURN_IF_ERROR(AddCache(op, BERTH_STATE_TABLE, /*block_length=*/1));
  BERTH_RETURN_IF_ERROR(
      AddCache(op, BERTH_LATENT_BLOCK_PAGES, command.attributes[BERTH_BLOCK_LENGTH]));
  const uint64_t sinks = op.Address(BERTH_LATENT_SINKS);
  op.table.push_back({static_cast<uint32_t>(sinks >> 32), static_cast<uint32_t>(sinks)});
  op.addresses[BERTH_LATENT_SINKS] = std::exchange(op.addresses[BERTH_LATENT_OUT], 0);
  op.numbers[kMode] = static_cast<uint32_t>(command.attributes[BERTH_WINDOW_LENGTH]);
  op.numbers[kListed] = command.dimension(BERTH_LATENT_SELECTION, 1);
  const uint64_t turn = op.numbers[kDepth] / 4 +
                        (kThreads + 1) * Whole(op.numbers[kWidth], 4 * kThreads) +
                        op.numbers[kTasks];
  op.operations = 4.0 * op.numbers[kDepth] *
                  static_cast<double>(RowCount(op.result()) * LatentEntries::Most(command));
  op.Add("LatentAttention", KernelType(command), RowCount(op.result()),
         (LatentEntries::Most(command) / kThreads + 1) * turn);
  return absl::OkStatus();
}

absl::Status EncodeSelectEntries(Encoder& op) {
  BERTH_RETURN_IF_ERROR(AddCache(op, BERTH_STATE_TABLE, op.command.attributes[0]));
  const uint64_t entries = uint64_t{op.table[0][0]} * op.table[0][1];
  op.scratch_bytes = op.numbers[kRows] * entries * sizeof(uint32_t);
  op.addresses[kScratch] = op.bindings.scratch;
  op.operations =
      2.0 * static_cast<double>(ElementCount(op.command.tensor(BERTH_STATE_X)) * entries);
  op.Add("SelectEntries", KernelType(op.command), op.numbers[kRows],
         (entries / kThreads + 1) *
             (uint64_t{op.numbers[kHeadCount]} * (op.numbers[kDepth] / 4 + 2) + 35));
  return absl::OkStatus();
}

absl::Status EncodeCausalConvolution(Encoder& op) {
  const uint32_t lanes = BindSlots(op, op.command.dimension(BERTH_STATE, 0));
  op.Add("CausalConvolution", kF32, lanes * Whole(op.numbers[kWidth], kThreads),
         uint64_t{op.numbers[kLaneRows]} * (op.numbers[kDepth] + 2));
  return absl::OkStatus();
}

absl::Status EncodeDeltaRule(Encoder& op) {
  const Command& command = op.command;
  const uint32_t lanes = BindSlots(op, command.dimension(BERTH_STATE, 1));
  op.numbers[kHeadCount] = command.dimension(BERTH_STATE, 0);
  op.numbers[kListed] = static_cast<uint32_t>(command.attributes[BERTH_KEY_HEADS]);
  op.numbers[kMode] = static_cast<uint32_t>(command.attributes[BERTH_CYCLIC]);
  op.Add("DeltaRule", kF32,
         lanes * Whole(op.numbers[kHeadCount] * op.numbers[kWidth], op.numbers[kTasks]),
         uint64_t{op.numbers[kLaneRows]} *
             (2 * Whole(op.numbers[kDepth], op.tuning.subgroup_size) + 3));
  return absl::OkStatus();
}

absl::Status EncodePoolBlocks(Encoder& op) {
  const uint32_t lanes = BindSlots(op, op.command.dimension(BERTH_STATE, 1));
  op.numbers[kMode] = op.command.dimension(BERTH_BLOCKS_BIAS, 0);
  op.Add("PoolBlocks", kF32, lanes * Whole(op.numbers[kWidth], kThreads), op.numbers[kLaneRows]);
  return absl::OkStatus();
}

}  // namespace berth::gpu
