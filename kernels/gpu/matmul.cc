// The dispatches of every kind of matmul. Which kernels run depends on the rows and on the device,
// but the results do not: see source/matmul.inc.

#include <utility>

#include "base/arithmetic.h"
#include "kernels/gpu/encoder.h"
#include "kernels/tensor.h"

namespace berth::gpu {
namespace {

// Beyond this, a tile reads the weights less often than a matvec does.
constexpr uint32_t kMostMatvecRows = 2 * kMatvecRows;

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

// Returns the address of that many more bytes.
uint64_t TakeScratch(Encoder& op, uint64_t bytes) {
  return op.bindings.scratch +
         std::exchange(op.scratch_bytes, op.scratch_bytes + RoundUp(bytes, uint64_t{16}));
}

void QuantizeInput(Encoder& op) {
  const uint64_t blocks = RowCount(op.command.tensor(kInput)) * Whole(op.numbers[kDepth], 32);
  op.addresses[kResult] = TakeScratch(op, blocks * kQuantizedBlockBytes);
  op.Add("Quantize", kF32, Whole(blocks, kThreads));
  op.addresses[kInput] = op.addresses[kResult];
}

void SortByExpert(Encoder& op) {
  const uint32_t lists = op.numbers[kSlotCount] + 1;
  op.addresses[kResult] = TakeScratch(op, lists * (RowCount(op.result()) + 1) * sizeof(uint32_t));
  op.Add("SortByExpert", kF32, lists);
  op.addresses[kScratch] = op.addresses[kResult];
}

}  // namespace

absl::Status EncodeMatmul(Encoder& op) {
  static_assert(kUpWeights == BERTH_GATED_UP && kUpBiasOrResidual == BERTH_GATED_UP_BIAS);
  const Command& command = op.command;
  const uint32_t type = KernelType(command);
  const uint32_t depth = op.numbers[kDepth] = RowLength(command.tensor(kInput));
  op.numbers[kChoiceCount] = op.numbers[kChoicesPerInput] = 1;
  if (IsExpertOp(command.op)) BindExperts(op);
  if (command.op == BERTH_OP_GROUPED_MATMUL) {
    op.addresses[kBias] = 0;
    op.numbers[kChoiceCount] = op.numbers[kSlotCount] = command.dimension(BERTH_GROUPED_WEIGHT, 0);
  }
  if (command.op == BERTH_OP_MATMUL)
    op.addresses[kUpBiasOrResidual] = std::exchange(op.addresses[kUpWeights], 0);
  const bool is_dense = op.numbers[kSlotCount] == 0;
  // Experts are tiled once a few rows can be expected for each.
  const bool is_tiled = op.numbers[kRows] > (IsExpertOp(command.op) ? 2 : 1) * kMostMatvecRows;
  if (IsQuantized(type)) QuantizeInput(op);
  if (is_tiled && !is_dense) SortByExpert(op);

  const uint32_t width = op.numbers[kWidth];
  const uint32_t rows = RowCount(op.result());
  const uint32_t matrices = op.addresses[kUpWeights] != 0 ? 2 : 1;
  op.addresses[kResult] = op.Address(ResultIndex(command.op));
  op.operations = 2.0 * matrices * rows * width * depth;
  if (!is_tiled) {
    op.Add("Matvec", type,
           Whole(rows, is_dense ? kMatvecRows : 1) * Whole(width, kThreads / SplitsOf(depth)));
    return absl::OkStatus();
  }
  const uint32_t tiles = (is_dense ? Whole(rows, kTileRows) : op.numbers[kSlotCount] + 1) *
                         Whole(width, 2 * kTileRows / matrices);
  const uint32_t parts = op.numbers[kParts] =
      is_dense && tiles < op.tuning.busy_groups / 4 ? SplitsOf(depth) : 1;
  if (parts > 1)
    op.addresses[kScratch] = TakeScratch(op, sizeof(float) * parts * matrices * rows * width);
  op.Add("Tile", type, tiles * parts);
  if (parts > 1) op.Add("JoinDepth", kF32, Whole(rows * width, kThreads));
  return absl::OkStatus();
}

}  // namespace berth::gpu
