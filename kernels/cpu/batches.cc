#include "kernels/cpu/batches.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "kernels/cpu/layout.h"
#include "kernels/tensor.h"

namespace berth::cpu {
namespace {

uint64_t MostRows(const Command& command) { return RowCount(command.operands.back().tensor); }

uint64_t IndexBytes(const Command& command) {
  return RoundUp(MostRows(command) * (sizeof(Batch) + sizeof(uint32_t)), kAlignment);
}

// No tile unpacks a weight to more than 2.25 bytes.
uint64_t PanelRoom(const Command& command) {
  const size_t block = BlockFormatOf(KernelType(command)).elements;
  if (block < kBlockLength || MostRows(command) < kLeastRowsToUnpack) return 0;
  return RoundUp<size_t>(RowLength(command.tensor(1)), block) * kMostPanelRows * 9 / 4;
}

}  // namespace

uint64_t MatmulScratchBytes(const Command& command, size_t threads) {
  // No form of prepared activations is larger than the floats that it came from.
  const size_t block = BlockFormatOf(KernelType(command)).elements;
  return IndexBytes(command) + threads * PanelRoom(command) +
         MostRows(command) * RoundUp<size_t>(RowLength(command.tensor(1)), block) * sizeof(float);
}

Batches FormBatches(const Call& call) {
  const Command& command = call.command;
  auto* all = reinterpret_cast<Batch*>(call.bindings.scratch);
  auto* rows = reinterpret_cast<uint32_t*>(all + MostRows(command));
  Batches batches = {.panels = call.bindings.scratch + IndexBytes(command),
                     .panel_room = PanelRoom(command)};
  batches.scratch = batches.panels + call.pool.threads() * batches.panel_room;
  uint32_t count = 0;
  size_t formed = 0;
  if (command.op == BERTH_OP_GROUPED_MATMUL) {
    const uint32_t groups = command.dimension(BERTH_GROUPED_WEIGHT, 0);
    for (uint32_t group = 0; group < groups; ++group) {
      all[formed++] = {group, count, static_cast<uint32_t>(call.rows)};
      for (uint32_t row = 0; row < call.rows; ++row) rows[count++] = row * groups + group;
    }
    batches.slot_bytes = PackedBytes(MatrixOf(command.tensor(BERTH_GROUPED_WEIGHT)));
  } else if (!IsExpertOp(command.op)) {
    count = call.rows;
    std::iota(rows, rows + count, 0);
    all[formed++] = {.count = count};
  } else {
    const SlotTable table(command, call.bindings.regions);
    const size_t width = RowLength(command.operands.back().tensor);
    for (size_t pair = 0; pair < table.pairs(); ++pair) {
      if (table.SlotOf(pair) < SlotTable::kAbsent) rows[count++] = pair;
      if (table.SlotOf(pair) == SlotTable::kNoExpert)
        std::fill_n(call.Find<float>(command.operands.size() - 1) + pair * width, width,
                    table.ResultOfNoExpert(pair));
    }
    std::ranges::sort(rows, rows + count, {}, [&](uint32_t pair) { return table.SlotOf(pair); });
    for (uint32_t i = 0; i < count; ++i) {
      const uint32_t slot = table.SlotOf(rows[i]);
      if (formed == 0 || all[formed - 1].slot != slot) all[formed++] = {slot, i, 0};
      ++all[formed - 1].count;
    }
    batches.slot_bytes = PackedBytes(MatrixOf(command.tensor(BERTH_EXPERT_WEIGHT)));
    if (command.op == BERTH_OP_EXPERT_GATED_MATMUL)
      batches.rows_per_input = command.dimension(BERTH_EXPERT_CHOICES, 1);
  }
  batches.all = {all, formed};
  batches.rows = {rows, count};
  return batches;
}

}  // namespace berth::cpu
