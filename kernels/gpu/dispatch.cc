#include "kernels/gpu/dispatch.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/status.h"
#include "kernels/tensor.h"

namespace berth::gpu {
namespace {

// Beyond this, a tile reads the weights less often than a matvec for each row.
constexpr uint32_t kMostMatvecRows = 4;
constexpr uint32_t kMostSplits = 32;
// Keeps the kernels' indices of rows and of workgroups within 32 bits.
constexpr uint64_t kMostElements = uint64_t{1} << 30;

const berth_tensor& ResultOf(const Command& command) { return command.operands.back().tensor; }

bool IsAttention(uint32_t op) { return op == BERTH_OP_PAGED_ATTENTION || op == BERTH_OP_ATTENTION; }

// Experts are tiled once a few rows can be expected for each.
bool IsTiled(const Command& command) {
  return ResultOf(command).dimensions[0] > (IsExpertOp(command.op) ? 4 : 1) * kMostMatvecRows;
}

uint32_t QueryTiles(const Command& command) {
  const berth_tensor& rows = command.tensor(2);
  const berth_tensor& out = ResultOf(command);
  return rows.dimensions[0] * out.dimensions[1] * Whole(rows.dimensions[1] * out.dimensions[2], 4);
}

uint32_t SplitsOf(const Command& command, const Tuning& tuning) {
  if (command.op != BERTH_OP_PAGED_ATTENTION) return 1;
  const uint64_t positions =
      command.dimension(BERTH_PAGED_PAGES, 1) * command.dimension(BERTH_PAGED_KV, 0);
  return std::max<uint64_t>(1, std::min<uint64_t>({tuning.busy_groups / QueryTiles(command),
                                                   positions / kThreads, kMostSplits}));
}

class Encoder {
 public:
  Encoder(const Command& command, const Bindings& bindings, const Tuning& tuning,
          std::vector<Dispatch>& dispatches)
      : command_(command), bindings_(bindings), tuning_(tuning), dispatches_(dispatches) {
    for (size_t i = 0; i < command.operands.size(); ++i) addresses_[i] = Address(i);
    numbers_[kRows] = ResultOf(command).dimensions[0];
    numbers_[kWidth] = RowLength(ResultOf(command));
    numbers_[kTasks] = std::max(kThreads / tuning.subgroup_size, 1U);
    for (size_t i = 0; i < command.attributes.size(); ++i) {
      const double value = command.attributes[i];
      numbers_[kFirstAttribute + i] =
          berth_find_op(command.op)->attributes[i].kind == BERTH_ATTRIBUTE_REAL
              ? std::bit_cast<uint32_t>(static_cast<float>(value))
              : static_cast<uint32_t>(value);
    }
  }

  void Encode() {
    const uint32_t rows = numbers_[kRows];
    const uint32_t stretches = rows * Whole(numbers_[kWidth], kStretch);
    switch (command_.op) {
      case BERTH_OP_EMBED:
        numbers_[kFirstAttribute] = KernelType(command_);
        return AddWithDepth("Embed", stretches, command_.dimension(BERTH_EMBED_TABLE, 0));
      case BERTH_OP_GATHER:
        return AddWithDepth("Gather", stretches, command_.dimension(BERTH_GATHER_X, 0));
      case BERTH_OP_CONCAT:
        return AddWithDepth("Concat", stretches, command_.dimension(BERTH_CONCAT_LEFT, 1));
      case BERTH_OP_MIX:
        return AddWithDepth("Mix", stretches, command_.dimension(BERTH_MIX_X, 1));
      case BERTH_OP_POOL:
        return AddWithDepth("Pool", rows, command_.dimension(BERTH_POOL_MASK, 1));
      case BERTH_OP_ROUTE:
        return AddWithDepth("Route", rows, command_.dimension(BERTH_ROUTE_SCORES, 1));
      case BERTH_OP_RMS_NORM:
      case BERTH_OP_LAYER_NORM:
        numbers_[kSecondAttribute] = command_.op == BERTH_OP_LAYER_NORM ? 1 : 0;
        return Add("Norm", kF32, rows);
      case BERTH_OP_STORE_KV:
      case BERTH_OP_PAGED_ATTENTION:
      case BERTH_OP_ATTENTION:
        return EncodeHeads();
      default:
        return EncodeMatmul();
    }
  }

 private:
  uint64_t Address(size_t operand) const {
    return command_.has(operand) ? bindings_.address_of(command_.operands[operand]) : 0;
  }

  void Add(std::string_view kernel, uint32_t type, uint32_t groups) {
    numbers_[kGroups] = groups;
    const auto* entry = std::ranges::find_if(
        kEntries, [&](const Entry& one) { return one.kernel == kernel && one.type == type; });
    dispatches_.push_back({static_cast<size_t>(entry - kEntries.begin()), {addresses_, numbers_}});
  }

  void AddWithDepth(std::string_view kernel, uint32_t groups, uint32_t depth) {
    numbers_[kDepth] = depth;
    Add(kernel, kF32, groups);
  }

  void EncodeHeads() {
    const bool is_paged = command_.op != BERTH_OP_ATTENTION;
    numbers_[kLaneRows] = command_.dimension(2, 1);
    numbers_[kLanePages] = is_paged ? command_.dimension(BERTH_PAGED_PAGES, 1) : 1;
    numbers_[kPageLength] = is_paged ? command_.dimension(BERTH_PAGED_KV, 0) : numbers_[kLaneRows];
    numbers_[kPageCount] = std::min(bindings_.kv_page_count, kMaxDimension);
    numbers_[kKeyHeads] = ResultOf(command_).dimensions[1];
    numbers_[kMembers] = ResultOf(command_).dimensions[2];
    if (command_.op == BERTH_OP_STORE_KV) {
      return Add("StoreKv", KernelType(command_),
                 numbers_[kRows] * Whole(command_.dimension(BERTH_STORE_QKV, 1), numbers_[kTasks]));
    }
    numbers_[kSplits] = SplitsOf(command_, tuning_);
    addresses_[BERTH_PAGED_OUT] = Address(command_.operands.size() - 1);
    addresses_[kScratch] = bindings_.scratch;
    Add("Attention", is_paged ? KernelType(command_) : kUnpaged,
        QueryTiles(command_) * numbers_[kSplits]);
    if (numbers_[kSplits] > 1) Add("JoinSplits", kF32, RowCount(ResultOf(command_)));
  }

  void BindExperts() {
    const bool is_gated = command_.op == BERTH_OP_EXPERT_GATED_MATMUL;
    addresses_[kWeights] = Address(BERTH_EXPERT_WEIGHT);
    addresses_[kBias] = addresses_[kUpBiasOrResidual] = 0;
    addresses_[kUpWeights] = is_gated ? Address(BERTH_EXPERT_GATED_UP) : 0;
    addresses_[kChoices] = Address(BERTH_EXPERT_CHOICES);
    addresses_[kSlots] = Address(BERTH_EXPERT_SLOTS);
    numbers_[kChoiceCount] = command_.dimension(BERTH_EXPERT_CHOICES, 1);
    numbers_[kSlotCount] = command_.dimension(BERTH_EXPERT_WEIGHT, 0);
    numbers_[kExpertCount] = command_.has(BERTH_EXPERT_SLOTS)
                                 ? command_.dimension(BERTH_EXPERT_SLOTS, 0)
                                 : numbers_[kSlotCount];
    if (is_gated) numbers_[kChoicesPerInput] = numbers_[kChoiceCount];
  }

  void EncodeMatmul() {
    static_assert(kUpWeights == BERTH_GATED_UP && kUpBiasOrResidual == BERTH_GATED_UP_BIAS);
    numbers_[kDepth] = RowLength(command_.tensor(kInput));
    numbers_[kChoiceCount] = numbers_[kChoicesPerInput] = 1;
    if (IsExpertOp(command_.op)) BindExperts();
    if (command_.op == BERTH_OP_MATMUL)
      addresses_[kUpBiasOrResidual] = std::exchange(addresses_[kUpWeights], 0);
    uint32_t parts = Whole(numbers_[kRows], kTileRows);
    if (IsExpertOp(command_.op) && IsTiled(command_)) {
      parts = numbers_[kSlotCount] + 1;
      addresses_[kResult] = bindings_.scratch;
      Add("SortByExpert", kF32, parts);
      addresses_[kScratch] = bindings_.scratch;
    }
    addresses_[kResult] = Address(command_.operands.size() - 1);
    const uint32_t columns = addresses_[kUpWeights] != 0 ? 2 : 4;
    if (IsTiled(command_))
      return Add("Tile", KernelType(command_), parts * Whole(numbers_[kWidth], 16 * columns));
    Add("Matvec", KernelType(command_),
        RowCount(ResultOf(command_)) * Whole(numbers_[kWidth], numbers_[kTasks] * columns));
  }

  const Command& command_;
  const Bindings& bindings_;
  const Tuning& tuning_;
  std::vector<Dispatch>& dispatches_;
  decltype(Arguments::addresses) addresses_{};
  decltype(Arguments::numbers) numbers_{};
};

}  // namespace

bool HasKernel(uint32_t op) {
  return berth_find_op(op) != nullptr && !berth_find_op(op)->collective;
}

absl::Status CheckLimits(const Command& command) {
  const char* name = berth_find_op(command.op)->name;
  if (!HasKernel(command.op)) return Unimplemented("a GPU has no links, and so no op ", name);
  const berth_tensor& result = ResultOf(command);
  const bool has_heads = IsAttention(command.op) || command.op == BERTH_OP_STORE_KV;
  if (has_heads && RowLength(result) > kMostHeadWidth)
    return Unimplemented("on a GPU, a head has at most ", kMostHeadWidth, " dimensions, not ",
                         RowLength(result));
  for (size_t i = 0; i < command.operands.size(); ++i) {
    const berth_tensor& tensor = command.tensor(i);
    if (!command.has(i)) continue;
    const bool is_weights = berth_find_op(command.op)->operands[i].role == BERTH_ROLE_WEIGHTS;
    if ((is_weights ? RowCount(tensor) : ElementCount(tensor)) > kMostElements)
      return Unimplemented(name, " of ", Describe(tensor), " is too large for a GPU");
  }
  return absl::OkStatus();
}

uint64_t ScratchBytes(const Command& command, const Tuning& tuning) {
  const berth_tensor& result = ResultOf(command);
  if (IsAttention(command.op) && SplitsOf(command, tuning) > 1)
    return RowCount(result) * SplitsOf(command, tuning) * (RowLength(result) + 2) * sizeof(float);
  if (IsExpertOp(command.op) && IsTiled(command))
    return (command.dimension(BERTH_EXPERT_WEIGHT, 0) + 1) * (RowCount(result) + 1) *
           sizeof(uint32_t);
  return 0;
}

void AppendDispatches(const Command& command, const Bindings& bindings, const Tuning& tuning,
                      std::vector<Dispatch>& dispatches) {
  Encoder(command, bindings, tuning, dispatches).Encode();
}

void CountOnDevice(uint64_t counter, std::span<Dispatch> dispatches) {
  uint32_t uncounted = 0;
  for (Dispatch& dispatch : dispatches) {
    ++uncounted;
    // The counter is in the host's memory, which is too far for every kernel of a decode step.
    if (kEntries[dispatch.entry].kernel != "Tile" && uncounted < 64 &&
        &dispatch != &dispatches.back())
      continue;
    dispatch.arguments.addresses[kCounter] = counter;
    dispatch.arguments.numbers[kCounted] = std::exchange(uncounted, 0);
  }
}

}  // namespace berth::gpu
