#include "driver_shim/gpu/chip.h"

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "driver_shim/gpu/binding.h"
#include "kernels/gpu/layout.h"
#include "kernels/tensor.h"

namespace berth::gpu {
namespace {

constexpr uint64_t kStagingBytes = 4 * kMiB;

}  // namespace

absl::Status Chip::Noted(const absl::Status& status) {
  if (ToAbi(status) == BERTH_DEVICE_LOST && ToAbi(fault_) != BERTH_DEVICE_LOST) fault_ = status;
  return status;
}

absl::Status Chip::Usable() {
  if (ToAbi(fault_) == BERTH_DEVICE_LOST) return fault_;
  if (device_ != nullptr) return absl::OkStatus();
  const auto open = [&]() -> absl::Status {
    BERTH_ASSIGN_OR_RETURN(device_, adapter_->Open());
    BERTH_ASSIGN_OR_RETURN(counter_, device_->AllocateOnHost(kAlignment));
    if (!kernels_ && adapter_->fast_kernels == Adapter::FastKernels::kNative) {
      BERTH_ASSIGN_OR_RETURN(kernels_, ProvenKernels::Check(*device_, adapter_->tuning));
    }
    if (device_->is_unified()) return absl::OkStatus();
    BERTH_ASSIGN_OR_RETURN(staging_, device_->AllocateOnHost(kStagingBytes));
    return absl::OkStatus();
  };
  const absl::Status status = open();
  if (!status.ok()) Close();
  return Noted(status);
}

void Chip::Close() {
  ReadCounter();
  stray_.reset();
  for (const auto& [key, object] : objects_) object->recording.reset();
  for (const auto& [key, object] : objects_) {
    object->DropBuffers();
    object->is_stale = true;
  }
  staging_.reset();
  counter_.reset();
  device_.reset();
  dispatched_ = last_count_ = 0;
}

void Chip::Release(const Object* object) {
  const std::lock_guard lock(mutex_);
  objects_.erase(object);
}

berth_memory_statistics Chip::Used() const {
  berth_memory_statistics used = {};
  for (const auto& [key, object] : objects_) {
    const auto* memory = dynamic_cast<const berth_memory*>(key);
    if (memory == nullptr) continue;
    used.used_bytes += RoundUp(memory->size, kAlignment);
    ++used.allocation_count;
  }
  return used;
}

berth_memory_statistics Chip::Statistics() {
  const std::lock_guard lock(mutex_);
  return Used();
}

absl::StatusOr<berth_memory*> Chip::Allocate(uint64_t size) {
  if (size == 0) return Invalid("an allocation needs a size");
  const std::lock_guard lock(mutex_);
  BERTH_RETURN_IF_ERROR(Usable());
  if (faults_.Take({Fault::kAllocationFailure}))
    return absl::ResourceExhaustedError("the allocation failed (injected)");
  const uint64_t free = adapter_->memory_bytes - Used().used_bytes;
  const uint64_t most = adapter_->max_allocation_bytes;
  if (size > free || (most > 0 && size > most)) {
    return Error(absl::StatusCode::kResourceExhausted, "cannot allocate ", FormatBytes(size),
                 " on a chip that has ", FormatBytes(size > free ? free : most),
                 size > free ? " free" : " at most in one piece");
  }
  auto buffer = device_->Allocate(RoundUp(size, kAlignment));
  BERTH_RETURN_IF_ERROR(Noted(buffer.status()));
  auto memory = std::make_unique<berth_memory>();
  memory->buffer = *std::move(buffer);
  memory->size = size;
  return Keep(std::move(memory));
}

absl::Status Chip::Write(const berth_span& to, uint64_t offset, Bytes bytes) {
  const std::lock_guard lock(mutex_);
  BERTH_RETURN_IF_ERROR(Usable());
  BERTH_RETURN_IF_ERROR(CheckSpan(to, this, offset + bytes.size()));
  return Upload(to.memory->buffer.get(), to.offset + offset, bytes);
}

absl::Status Chip::WriteRows(const berth_span& to, const berth_tensor& tensor, uint64_t first_row,
                             Bytes rows) {
  const RowRange range = RangeOfRows(tensor, first_row, rows.size() / RowBytes(tensor));
  std::vector<std::byte> packed(range.size);
  if (range.earlier_bytes > 0) {
    // A span starts at a multiple of the alignment.
    const uint64_t lead = range.offset % kAlignment;
    std::vector<std::byte> earlier(lead + range.earlier_bytes);
    BERTH_RETURN_IF_ERROR(
        Read({to.memory, to.offset + range.offset - lead, earlier.size()}, earlier.data()));
    std::ranges::copy(std::span(earlier).subspan(lead), packed.begin());
  }
  PackRows(tensor, first_row, rows, packed);
  return Write(to, range.offset, packed);
}

absl::Status Chip::Upload(const Buffer* buffer, uint64_t offset, Bytes bytes) {
  for (; !bytes.empty(); offset += kStagingBytes) {
    const Bytes piece = bytes.first(std::min<uint64_t>(bytes.size(), kStagingBytes));
    bytes = bytes.subspan(piece.size());
    std::ranges::copy(piece, staging_ != nullptr ? staging_->mapped : buffer->mapped + offset);
    if (staging_ != nullptr)
      BERTH_RETURN_IF_ERROR(
          Noted(device_->CopyNow({staging_.get(), 0, buffer, offset, piece.size()})));
  }
  return absl::OkStatus();
}

absl::Status Chip::Read(const berth_span& from, std::byte* data) {
  const std::lock_guard lock(mutex_);
  BERTH_RETURN_IF_ERROR(Usable());
  BERTH_RETURN_IF_ERROR(CheckSpan(from, this));
  const Buffer* buffer = from.memory->buffer.get();
  for (uint64_t done = 0; done < from.size; done += kStagingBytes) {
    const uint64_t size = std::min(from.size - done, kStagingBytes);
    if (staging_ != nullptr)
      BERTH_RETURN_IF_ERROR(
          Noted(device_->CopyNow({buffer, from.offset + done, staging_.get(), 0, size})));
    std::copy_n(staging_ != nullptr ? staging_->mapped : buffer->mapped + from.offset + done, size,
                data + done);
  }
  return absl::OkStatus();
}

absl::StatusOr<berth_host_memory*> Chip::Register(MutableBytes bytes) {
  if (bytes.data() == nullptr || bytes.empty())
    return Invalid("host memory needs an address and a size");
  const std::lock_guard lock(mutex_);
  BERTH_RETURN_IF_ERROR(Usable());
  auto memory = std::make_unique<berth_host_memory>();
  memory->bytes = bytes;
  if (!device_->is_unified()) {
    auto buffer = device_->AllocateOnHost(RoundUp(bytes.size(), kAlignment));
    BERTH_RETURN_IF_ERROR(Noted(buffer.status()));
    memory->buffer = *std::move(buffer);
  }
  return Keep(std::move(memory));
}

absl::StatusOr<berth_program*> Chip::LoadProgram(ProgramImage image) {
  auto program = std::make_unique<berth_program>();
  BERTH_ASSIGN_OR_RETURN(program->workspace_bytes, MeasureWorkspace(image, adapter_->tuning));
  program->image = std::move(image);
  const std::lock_guard lock(mutex_);
  BERTH_RETURN_IF_ERROR(Usable());
  return Keep(std::move(program));
}

absl::StatusOr<double> Chip::TimeCopy(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  BERTH_RETURN_IF_ERROR(Usable());
  BERTH_ASSIGN_OR_RETURN(const auto from, device_->Allocate(bytes));
  BERTH_ASSIGN_OR_RETURN(const auto to, device_->Allocate(bytes));
  auto best = std::chrono::duration<double>::max();
  for (int round = 0; round < 10; ++round) {
    const Clock::time_point start = Clock::now();
    BERTH_RETURN_IF_ERROR(Noted(device_->CopyNow({from.get(), 0, to.get(), 0, bytes})));
    best = std::min<decltype(best)>(best, Clock::now() - start);
  }
  return 2 * static_cast<double>(bytes) / best.count();
}

}  // namespace berth::gpu
