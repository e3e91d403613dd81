// What the functions that turn one command into dispatches have to work with.

#ifndef BERTH_KERNELS_GPU_ENCODER_H_
#define BERTH_KERNELS_GPU_ENCODER_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "kernels/gpu/dispatch.h"

namespace berth::gpu {

// The arguments begin with each operand's address at its position, the attributes from
// kFirstAttribute on, and the first and last dimensions of the result as kRows and kWidth.
struct Encoder {
  Encoder(const Command& source, const Bindings& places, const Tuning& device);

  const berth_tensor& result() const { return command.tensor(ResultIndex(command.op)); }
  // 0 for an absent operand.
  uint64_t Address(size_t operand) const;

  // Of an operand's KV id.
  uint32_t PageCount(size_t operand) const;
  // Adds a dispatch with the arguments and the table as they are now. `iterations` bounds how often
  // one of its threads goes round a loop, in all.
  void Add(std::string_view kernel, uint32_t type, uint32_t groups, uint64_t iterations = 0);

  const Command& command;
  const Bindings& bindings;
  const Tuning& tuning;
  decltype(Arguments::addresses) addresses{};
  decltype(Arguments::numbers) numbers{};
  std::vector<TableRow> table;
  double operations = 0;  // For the next dispatch alone.

  std::vector<Dispatch> dispatches;
  uint64_t scratch_bytes = 0;
  uint64_t most_iterations = 0;
};

// Each gives kUnimplemented, with the reason, for a command that its kernels cannot run.
using Encode = absl::Status(Encoder&);

// fused_ops.cc
Encode EncodeEmbed, EncodeGather, EncodeNorm, EncodeStoreKv, EncodeAttention, EncodePool,
    EncodeConcat, EncodeRoute, EncodeMix, EncodeRotateHeads, EncodeSinkhorn;

// matmul.cc
Encode EncodeMatmul;

// collectives.cc
Encode EncodeAllReduceNorm, EncodeAllToAll;

// state_ops.cc
Encode EncodeStoreEntries, EncodeLatentAttention, EncodeSelectEntries, EncodeCausalConvolution,
    EncodeDeltaRule, EncodePoolBlocks;

// general_ops.cc
Encode EncodeElementwise, EncodeCopy, EncodeCast, EncodeTake, EncodeReduce, EncodeSoftmax,
    EncodeTopK, EncodeResize, EncodeBatchMatmul, EncodeConvolution, EncodeWindowPool,
    EncodeDenseAttention;

}  // namespace berth::gpu

#endif  // BERTH_KERNELS_GPU_ENCODER_H_
