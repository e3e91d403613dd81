#include "kernels/gpu/dispatch.h"

#include <algorithm>
#include <array>
#include <bit>
#include <iterator>
#include <utility>

#include "base/status.h"
#include "kernels/gpu/encoder.h"
#include "kernels/tensor.h"

namespace berth::gpu {
namespace {

// Keeps the kernels' indices of rows and of workgroups within 32 bits.
constexpr uint64_t kMostElements = uint64_t{1} << 30;

struct Kernel {
  uint32_t op;
  Encode* encode;
};

// The ops that a GPU has, each with every type that the op table allows.
constexpr auto kKernels = std::to_array<Kernel>({
    {BERTH_OP_EMBED, EncodeEmbed},
    {BERTH_OP_GATHER, EncodeGather},
    {BERTH_OP_RMS_NORM, EncodeNorm},
    {BERTH_OP_LAYER_NORM, EncodeNorm},
    {BERTH_OP_MATMUL, EncodeMatmul},
    {BERTH_OP_GATED_MATMUL, EncodeMatmul},
    {BERTH_OP_STORE_KV, EncodeStoreKv},
    {BERTH_OP_PAGED_ATTENTION, EncodeAttention},
    {BERTH_OP_ALL_REDUCE_NORM, EncodeAllReduceNorm},
    {BERTH_OP_ALL_TO_ALL, EncodeAllToAll},
    {BERTH_OP_ATTENTION, EncodeAttention},
    {BERTH_OP_POOL, EncodePool},
    {BERTH_OP_CONCAT, EncodeConcat},
    {BERTH_OP_ROUTE, EncodeRoute},
    {BERTH_OP_EXPERT_GATED_MATMUL, EncodeMatmul},
    {BERTH_OP_EXPERT_MATMUL, EncodeMatmul},
    {BERTH_OP_MIX, EncodeMix},
    {BERTH_OP_ELEMENTWISE, EncodeElementwise},
    {BERTH_OP_COPY, EncodeCopy},
    {BERTH_OP_CAST, EncodeCast},
    {BERTH_OP_TAKE, EncodeTake},
    {BERTH_OP_REDUCE, EncodeReduce},
    {BERTH_OP_SOFTMAX, EncodeSoftmax},
    {BERTH_OP_TOP_K, EncodeTopK},
    {BERTH_OP_RESIZE, EncodeResize},
    {BERTH_OP_BATCH_MATMUL, EncodeBatchMatmul},
    {BERTH_OP_CONVOLUTION, EncodeConvolution},
    {BERTH_OP_WINDOW_POOL, EncodeWindowPool},
    {BERTH_OP_DENSE_ATTENTION, EncodeDenseAttention},
    {BERTH_OP_GROUPED_MATMUL, EncodeMatmul},
    {BERTH_OP_ROTATE_HEADS, EncodeRotateHeads},
    {BERTH_OP_SINKHORN, EncodeSinkhorn},
    {BERTH_OP_STORE_ENTRIES, EncodeStoreEntries},
    {BERTH_OP_LATENT_ATTENTION, EncodeLatentAttention},
    {BERTH_OP_SELECT_ENTRIES, EncodeSelectEntries},
    {BERTH_OP_CAUSAL_CONVOLUTION, EncodeCausalConvolution},
    {BERTH_OP_DELTA_RULE, EncodeDeltaRule},
    {BERTH_OP_POOL_BLOCKS, EncodePoolBlocks},
});

absl::Status EncodeWithinLimits(Encoder& encoder) {
  const Command& command = encoder.command;
  const berth_op_signature& op = *berth_find_op(command.op);
  const auto* kernel = std::ranges::find(kKernels, command.op, &Kernel::op);
  if (kernel == kKernels.end()) return Unimplemented("a GPU has no op ", op.name);
  if (!HasKernel(command.op, encoder.tuning))
    return Unimplemented("this GPU has no links, and so no op ", op.name);
  if (HasQuantizedKv(command.op, KernelType(command)))
    return Unimplemented("a GPU has no 8-bit KV cache. Compile without --kv q8.");
  for (size_t i = 0; i < command.operands.size(); ++i) {
    const berth_tensor& tensor = command.tensor(i);
    if (!command.has(i)) continue;
    const bool is_weights = op.operands[i].role == BERTH_ROLE_WEIGHTS;
    if ((is_weights ? RowCount(tensor) : ElementCount(tensor)) > kMostElements)
      return Unimplemented(op.name, " of ", Describe(tensor), " is too large for a GPU");
  }
  BERTH_RETURN_IF_ERROR(kernel->encode(encoder));
  if (encoder.most_iterations <= encoder.tuning.iteration_limit) return absl::OkStatus();
  return Unimplemented(op.name, " of ", Describe(command.tensor(1)), " loops up to ",
                       encoder.most_iterations, " times in a thread, and this device allows ",
                       encoder.tuning.iteration_limit);
}

}  // namespace

Encoder::Encoder(const Command& source, const Bindings& places, const Tuning& device)
    : command(source), bindings(places), tuning(device) {
  for (size_t i = 0; i < command.operands.size(); ++i) addresses[i] = Address(i);
  numbers[kRows] = result().dimensions[0];
  numbers[kWidth] = RowLength(result());
  numbers[kTasks] = std::max(kThreads / tuning.subgroup_size, 1U);
  for (size_t i = 0; i < command.attributes.size(); ++i) {
    const double value = command.attributes[i];
    const berth_attribute_kind kind = berth_find_op(command.op)->attributes[i].kind;
    numbers[kFirstAttribute + i] = kind == BERTH_ATTRIBUTE_REAL || kind == BERTH_ATTRIBUTE_NUMBER
                                       ? std::bit_cast<uint32_t>(static_cast<float>(value))
                                       : static_cast<uint32_t>(value);
  }
}

uint64_t Encoder::Address(size_t operand) const {
  return command.has(operand) ? bindings.address_of(command.operands[operand]) : 0;
}

uint32_t Encoder::PageCount(size_t operand) const {
  return std::min<size_t>(bindings.kv_page_counts.of(command.operands[operand]), kMaxDimension);
}

void Encoder::Add(std::string_view kernel, uint32_t type, uint32_t groups, uint64_t iterations) {
  numbers[kGroups] = groups;
  most_iterations = std::max(most_iterations, iterations);
  dispatches.push_back(
      {FindEntry(kernel, type), {addresses, numbers}, table, std::exchange(operations, 0)});
}

bool HasKernel(uint32_t op, const Tuning& tuning) {
  return std::ranges::count(kKernels, op, &Kernel::op) > 0 &&
         (tuning.has_links || !berth_find_op(op)->collective);
}

size_t FindEntry(std::string_view kernel, uint32_t type) {
  const auto is_it = [&](const Entry& one) { return one.kernel == kernel && one.type == type; };
  return std::ranges::find_if(kEntries, is_it) - kEntries.begin();
}

absl::StatusOr<uint64_t> MeasureScratch(const Command& command, const Tuning& tuning) {
  const auto anywhere = [](const berth_operand&) { return uint64_t{1}; };
  const Bindings bindings = {anywhere};
  Encoder encoder(command, bindings, tuning);
  BERTH_RETURN_IF_ERROR(EncodeWithinLimits(encoder));
  return encoder.scratch_bytes;
}

absl::Status AppendDispatches(const Command& command, const Bindings& bindings,
                              const Tuning& tuning, std::vector<Dispatch>& dispatches) {
  Encoder encoder(command, bindings, tuning);
  BERTH_RETURN_IF_ERROR(EncodeWithinLimits(encoder));
  std::ranges::move(encoder.dispatches, std::back_inserter(dispatches));
  return absl::OkStatus();
}

std::vector<TableRow> JoinTables(std::span<const Dispatch> dispatches) {
  std::vector<TableRow> rows;
  for (const Dispatch& dispatch : dispatches)
    rows.insert(rows.end(), dispatch.table.begin(), dispatch.table.end());
  return rows;
}

void PointToTables(uint64_t address, std::span<Dispatch> dispatches) {
  for (Dispatch& dispatch : dispatches) {
    if (!dispatch.table.empty()) dispatch.arguments.addresses[kTable] = address;
    address += dispatch.table.size() * sizeof(TableRow);
  }
}

void CountOnDevice(uint64_t counter, std::span<Dispatch> dispatches) {
  constexpr std::array<std::string_view, 4> kLongKernels = {"Tile", "FastTile", "BatchMatmul",
                                                            "Convolution"};
  uint32_t uncounted = 0;
  for (Dispatch& dispatch : dispatches) {
    ++uncounted;
    // The counter is in the host's memory, which is too far for every kernel of a decode step.
    if (std::ranges::count(kLongKernels, kEntries[dispatch.entry].kernel) == 0 && uncounted < 64 &&
        &dispatch != &dispatches.back())
      continue;
    dispatch.arguments.addresses[kCounter] = counter;
    dispatch.arguments.numbers[kCounted] = std::exchange(uncounted, 0);
  }
}

}  // namespace berth::gpu
