#include "driver_shim/gpu/binding.h"

#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/gpu/layout.h"
#include "kernels/tensor.h"

namespace berth::gpu {
namespace {

uint64_t ScratchOffset(const ProgramImage& image) {
  return RoundUp(std::min(image.regions.workspace, kSaturated / 2), kAlignment);
}

absl::Status CheckObject(const Object& object, const Chip* chip) {
  if (object.chip != chip) return Invalid("a chip cannot address another chip's memory");
  return object.is_stale ? absl::AbortedError("the object is from before a reset")
                         : absl::OkStatus();
}

uint64_t AddressOf(const berth_span& span) {
  return span.memory != nullptr ? span.memory->buffer->address + span.offset : 0;
}

bool IsParameter(const berth_operand& operand) {
  return operand.space == BERTH_SPACE_PARAMETER || operand.space == BERTH_SPACE_CONSTANT;
}

absl::Status CheckIds(const PlanPart& part, const Command& command) {
  for (const berth_operand& operand : command.operands) {
    const bool is_kv = IsKv(operand);
    if (!is_kv && !IsParameter(operand)) continue;
    const std::vector<berth_span>& spans = is_kv ? part.kv : part.parameters;
    if (operand.location >= spans.size()) return Invalid("id ", operand.location, " is not bound");
    uint64_t bytes = TensorBytes(operand.tensor);
    if (operand.space != BERTH_SPACE_CONSTANT) {
      BERTH_ASSIGN_OR_RETURN(bytes, MeasureTensor(operand.space, operand.tensor));
    }
    BERTH_RETURN_IF_ERROR(
        CheckSpan(spans[operand.location], part.program->chip,
                  SaturatingMultiply(bytes, is_kv ? part.page_counts().of(operand) : 1)));
  }
  return absl::OkStatus();
}

absl::Status BindTransfer(const berth_transfer& transfer, bool is_upload, berth_plan& plan,
                          Work& work) {
  const berth_span& span = transfer.device;
  if (transfer.host == nullptr ||
      !FitsWithin(transfer.host_offset, span.size, transfer.host->bytes.size()))
    return Invalid("a transfer is outside the host memory that is registered with its chip");
  BERTH_RETURN_IF_ERROR(CheckObject(*transfer.host, plan.chip));
  BERTH_RETURN_IF_ERROR(CheckSpan(span, plan.chip));
  if (span.size == 0) return absl::OkStatus();
  const Buffer* staging = transfer.host->buffer.get();
  const Buffer* device = span.memory->buffer.get();
  std::byte* host = &transfer.host->bytes[transfer.host_offset];
  std::byte* mapped =
      staging != nullptr ? staging->mapped + transfer.host_offset : device->mapped + span.offset;
  if (is_upload) {
    plan.uploads.push_back({{host, span.size}, mapped});
    if (staging != nullptr)
      work.uploads.push_back({staging, transfer.host_offset, device, span.offset, span.size});
  } else {
    plan.downloads.push_back({{mapped, span.size}, host});
    if (staging != nullptr)
      work.downloads.push_back({device, span.offset, staging, transfer.host_offset, span.size});
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<uint64_t> MeasureTensor(uint32_t space, const berth_tensor& tensor) {
  BERTH_RETURN_IF_ERROR(CheckTensor(tensor));
  if (space == BERTH_SPACE_PARAMETER) return PackedBytes(tensor);
  if (space == BERTH_SPACE_KV && tensor.rank == 3 && FindElementType(tensor.type)->holds_kv)
    return KvPageBytes(tensor);
  if (space == BERTH_SPACE_STATE && FindElementType(tensor.type)->holds_kv)
    return StatePageBytes(tensor);
  return Unimplemented("a GPU has no layout for ", Describe(tensor), " in space ", space);
}

absl::StatusOr<uint64_t> MeasureWorkspace(const ProgramImage& image, const Tuning& tuning) {
  if (!image.native_binary.empty()) return Unimplemented("this driver runs no native programs");
  uint64_t scratch = 0;
  for (const Command& command : image.commands) {
    BERTH_RETURN_IF_ERROR(CheckCommand(command, image.regions));
    BERTH_ASSIGN_OR_RETURN(const uint64_t own, MeasureScratch(command, tuning));
    scratch = std::max(scratch, own);
  }
  return SaturatingAdd(ScratchOffset(image), scratch);
}

absl::Status CheckSpan(const berth_span& span, const Chip* chip, uint64_t needed) {
  if (span.size < needed) return Invalid("a span has ", span.size, " bytes and needs ", needed);
  if (span.memory != nullptr) BERTH_RETURN_IF_ERROR(CheckObject(*span.memory, chip));
  const uint64_t whole = span.memory != nullptr ? span.memory->size : 0;
  if (span.size == 0 ||
      (span.offset % kAlignment == 0 && FitsWithin(span.offset, span.size, whole)))
    return absl::OkStatus();
  return Invalid("a span of ", span.size, " bytes at ", span.offset,
                 " is misaligned, or outside its allocation of ", whole);
}

absl::StatusOr<Work> Bind(const PlanPart& part, const Tuning& tuning, berth_plan& plan) {
  const ProgramImage& image = part.program->image;
  BERTH_RETURN_IF_ERROR(CheckObject(*part.program, plan.chip));
  BERTH_RETURN_IF_ERROR(CheckSpan(part.workspace, plan.chip, part.program->workspace_bytes));
  BERTH_RETURN_IF_ERROR(CheckSpan(part.input, plan.chip, image.regions.input));
  BERTH_RETURN_IF_ERROR(CheckSpan(part.output, plan.chip, image.regions.output));
  Work work;
  for (const berth_transfer& upload : part.uploads)
    BERTH_RETURN_IF_ERROR(BindTransfer(upload, true, plan, work));
  for (const berth_transfer& download : part.downloads)
    BERTH_RETURN_IF_ERROR(BindTransfer(download, false, plan, work));

  const auto address_of = [&](const berth_operand& operand) {
    if (IsParameter(operand)) return AddressOf(part.parameters[operand.location]);
    if (IsKv(operand)) return AddressOf(part.kv[operand.location]);
    return operand.location + AddressOf(operand.space == BERTH_SPACE_WORKSPACE ? part.workspace
                                        : operand.space == BERTH_SPACE_INPUT   ? part.input
                                                                               : part.output);
  };
  const uint64_t scratch = part.workspace.size > ScratchOffset(image)
                               ? AddressOf(part.workspace) + ScratchOffset(image)
                               : 0;
  for (const Command& command : image.commands) {
    BERTH_RETURN_IF_ERROR(CheckIds(part, command));
    BERTH_RETURN_IF_ERROR(AppendDispatches(command, {address_of, scratch, part.page_counts()},
                                           tuning, work.dispatches));
  }
  plan.dispatch_count = work.dispatches.size();
  return work;
}

}  // namespace berth::gpu
