#include "simulator/binding.h"

#include <algorithm>
#include <set>

#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/cpu/layout.h"
#include "kernels/tensor.h"

namespace berth::sim {
namespace {

uint64_t ScratchOffset(const ProgramImage& image) {
  return RoundUp(image.regions.workspace, kAlignment);
}

class PartBinder {
 public:
  explicit PartBinder(const PlanPart& part) : part_(part), origin_(part.program->origin) {}

  absl::Status Bind(BoundPart& bound) const {
    const ProgramImage& image = part_.program->image;
    bound.origin = origin_;
    bound.program = part_.program;
    bound.parameters.resize(part_.parameters.size());
    bound.kv.resize(part_.kv.size());
    for (const Command& command : image.commands) {
      for (const berth_operand& operand : command.operands) {
        if (operand.space == BERTH_SPACE_PARAMETER || operand.space == BERTH_SPACE_CONSTANT) {
          BERTH_RETURN_IF_ERROR(BindId(operand, part_.parameters, 1, bound.parameters));
        } else if (IsKv(operand)) {
          BERTH_RETURN_IF_ERROR(BindId(operand, part_.kv, part_.page_counts(), bound.kv));
        }
      }
    }
    Regions& regions = bound.bindings.regions;
    BERTH_ASSIGN_OR_RETURN(regions.workspace,
                           Address(part_.workspace, part_.program->workspace_bytes));
    BERTH_ASSIGN_OR_RETURN(regions.input, Address(part_.input, image.regions.input));
    BERTH_ASSIGN_OR_RETURN(regions.output, Address(part_.output, image.regions.output));
    bound.bindings.parameters = bound.parameters;
    bound.bindings.kv = bound.kv;
    bound.kv_page_counts = part_.kv_page_counts;
    bound.bindings.kv_page_counts = {part_.kv_page_count, bound.kv_page_counts};
    bound.bindings.scratch = regions.workspace + ScratchOffset(image);

    for (const berth_transfer& upload : part_.uploads) {
      BERTH_ASSIGN_OR_RETURN(const auto ends, Ends(upload));
      bound.uploads.push_back({.from = ends.host, .to = ends.device});
    }
    for (const berth_transfer& download : part_.downloads) {
      BERTH_ASSIGN_OR_RETURN(const auto ends, Ends(download));
      bound.downloads.push_back({.from = ends.device, .to = ends.host});
    }
    return absl::OkStatus();
  }

 private:
  struct TransferEnds {
    MutableBytes host;
    MutableBytes device;
  };

  absl::StatusOr<std::byte*> Address(const berth_span& span, uint64_t needed) const {
    if (span.size < needed) return Invalid("a span has ", span.size, " bytes and needs ", needed);
    if (span.memory != nullptr && span.memory->origin.chip != origin_.chip) {
      return Invalid("a chip cannot address another chip's memory");
    }
    if (span.memory != nullptr && span.memory->origin.epoch != origin_.epoch) {
      return absl::AbortedError("the plan uses an object from before a reset");
    }
    BERTH_ASSIGN_OR_RETURN(const MutableBytes bytes, Resolve(span));
    return bytes.data();
  }

  absl::Status BindId(const berth_operand& operand, std::span<const berth_span> spans,
                      const PageCounts& copies, std::vector<std::byte*>& addresses) const {
    if (operand.location >= spans.size()) return Invalid("id ", operand.location, " is not bound");
    BERTH_ASSIGN_OR_RETURN(const uint64_t bytes, MeasureTensor(operand.space, operand.tensor));
    BERTH_ASSIGN_OR_RETURN(
        addresses[operand.location],
        Address(spans[operand.location], SaturatingMultiply(bytes, copies.of(operand))));
    return absl::OkStatus();
  }

  absl::StatusOr<TransferEnds> Ends(const berth_transfer& transfer) const {
    const uint64_t size = transfer.device.size;
    if (transfer.host == nullptr || transfer.host->chip != origin_.chip ||
        !FitsWithin(transfer.host_offset, size, transfer.host->bytes.size())) {
      return Invalid("a transfer is outside the host memory that is registered with its chip");
    }
    BERTH_ASSIGN_OR_RETURN(std::byte * device, Address(transfer.device, size));
    return TransferEnds{transfer.host->bytes.subspan(transfer.host_offset, size), {device, size}};
  }

  const PlanPart& part_;
  Origin origin_;
};

std::vector<berth_tensor> CollectiveParts(const berth_program& program) {
  std::vector<berth_tensor> tensors;
  for (const Command& command : program.image.commands) {
    if (berth_find_op(command.op)->collective) tensors.push_back(command.tensor(1));
  }
  return tensors;
}

}  // namespace

absl::StatusOr<uint64_t> MeasureTensor(uint32_t space, const berth_tensor& tensor) {
  BERTH_RETURN_IF_ERROR(CheckTensor(tensor));
  if (space == BERTH_SPACE_PARAMETER) return cpu::PackedBytes(tensor);
  if (space == BERTH_SPACE_CONSTANT) return TensorBytes(tensor);
  if (space == BERTH_SPACE_KV && tensor.rank == 3 &&
      (FindElementType(tensor.type)->holds_kv || tensor.type == BERTH_TYPE_Q8_0)) {
    return cpu::KvPageBytes(tensor);
  }
  if (space == BERTH_SPACE_STATE && FindElementType(tensor.type)->holds_kv)
    return cpu::StatePageBytes(tensor);
  return Unimplemented("the simulator has no layout for ", Describe(tensor), " in space ", space);
}

absl::Status CheckHasKernel(const Command& command) {
  if (cpu::HasKernel(command.op)) return absl::OkStatus();
  return Unimplemented("the simulator has no kernel for ", berth_find_op(command.op)->name);
}

absl::StatusOr<uint64_t> MeasureWorkspace(const ProgramImage& image, size_t threads) {
  if (!image.native_binary.empty()) return Unimplemented("the simulator runs no native programs");
  uint64_t scratch = 0;
  for (const Command& command : image.commands) {
    BERTH_RETURN_IF_ERROR(CheckCommand(command, image.regions));
    BERTH_RETURN_IF_ERROR(CheckHasKernel(command));
    scratch = std::max(scratch, cpu::ScratchBytes(command, threads));
  }
  return SaturatingAdd(std::max(ScratchOffset(image), image.regions.workspace), scratch);
}

absl::StatusOr<MutableBytes> Resolve(const berth_span& span) {
  const MutableBytes whole = span.memory != nullptr ? span.memory->mapping.bytes() : MutableBytes();
  if (span.size == 0) return MutableBytes();
  if (span.offset % kAlignment != 0 || !FitsWithin(span.offset, span.size, whole.size())) {
    return Invalid("a span of ", span.size, " bytes at ", span.offset,
                   " is misaligned, or outside its allocation of ", whole.size());
  }
  return whole.subspan(span.offset, span.size);
}

absl::StatusOr<berth_plan> BindPlan(std::span<const PlanPart> parts) {
  if (parts.empty()) return Invalid("a plan needs a chip");
  berth_plan plan = {std::vector<BoundPart>(parts.size())};
  std::set<uint32_t> chips;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].program == nullptr || !chips.insert(parts[i].program->origin.chip).second) {
      return Invalid("each part of a plan needs a program on a chip of its own");
    }
    if (CollectiveParts(*parts[i].program) != CollectiveParts(*parts[0].program)) {
      return Invalid("the collectives of a plan's parts do not match");
    }
    BERTH_RETURN_IF_ERROR(PartBinder(parts[i]).Bind(plan.parts[i]));
  }
  return plan;
}

}  // namespace berth::sim
