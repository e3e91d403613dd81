#include "simulator/simulator.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "base/utf8.h"
#include "base/version.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/layout.h"
#include "kernels/tensor.h"
#include "simulator/binding.h"

namespace berth::sim {
namespace {

constexpr auto kSlowLoadStall = std::chrono::seconds(2);

absl::Status CheckFits(const berth_tensor_rows& rows, uint64_t room) {
  BERTH_ASSIGN_OR_RETURN(const uint64_t size, MeasureTensor(BERTH_SPACE_PARAMETER, rows.tensor));
  if (size <= room && FitsWithin(rows.first_row, rows.row_count, RowCount(rows.tensor)))
    return absl::OkStatus();
  return Invalid("the rows of ", Describe(rows.tensor), " do not fit their span");
}

}  // namespace

Simulator::Simulator(const Options& options, Engine::Report report)
    : options_(options), memory_(options.chip_count()), engine_(options, std::move(report)) {}

absl::Status Simulator::GetDriverInfo(berth_driver_info* info) const {
  berth_driver_info result = {.name = "sim",
                              .device_count = options_.boards,
                              .chip_count = options_.chip_count(),
                              .deterministic = 1};
  SetText(result.version, kVersion);
  CopyOut(result, info);
  return absl::OkStatus();
}

absl::Status Simulator::GetDeviceInfo(uint32_t device, berth_device_info* info) const {
  if (device >= options_.boards) return Invalid("there is no device ", device);
  berth_device_info result = {.numa_node = -1};
  SetText(result.model,
          absl::StrCat("Software NPU (", cpu::CurrentInstructionSet().name, ", ", options_.threads,
                       " threads)",
                       options_.pace == 0 ? ""
                                          : absl::StrCat(", paced to ", options_.pace,
                                                         " times the modelled time of ",
                                                         Quoted(options_.profile.name))));
  SetText(result.firmware_version, kVersion);
  if (!options_.serial.empty()) {
    SetText(result.hardware_id, absl::StrCat("sim-", options_.serial, "-", device));
  }
  CopyOut(result, info);
  return absl::OkStatus();
}

absl::Status Simulator::GetChipInfo(uint32_t chip, berth_chip_info* info) const {
  BERTH_RETURN_IF_ERROR(CheckChip(chip));
  berth_chip_info result = {.device = chip / options_.chips_per_board,
                            .max_jobs_in_flight = 2,
                            .memory_bytes = options_.memory_bytes,
                            .alignment = kAlignment,
                            .link_group = LinkGroup(chip)};
  for (uint32_t level = 0; level < BERTH_RESET_LEVEL_COUNT; ++level) {
    result.reset_groups[level] = ResetGroup(chip, level);
  }
  CopyOut(result, info);
  return absl::OkStatus();
}

absl::Status Simulator::Allocate(uint32_t chip, uint64_t size, berth_memory** memory) {
  return AddMemory(chip, -1, size, memory);
}

absl::Status Simulator::Map(uint32_t chip, int descriptor, uint64_t size, berth_memory** memory) {
  struct stat file = {};
  if (fstat(descriptor, &file) != 0 || std::cmp_less(file.st_size, size))
    return Invalid("there is no file of ", size, " bytes to map");
  BERTH_RETURN_IF_ERROR(AddMemory(chip, descriptor, size, memory));
  // The modelled chip has memory of its own, so the bytes still cross the host link.
  absl::Status status = PaceWrite({*memory, 0, size}, size, [] {});
  if (!status.ok()) Free(std::exchange(*memory, nullptr));
  return status;
}

absl::Status Simulator::GetLayout(uint32_t chip, uint64_t* layout) const {
  *layout = cpu::LayoutFingerprint();
  return CheckChip(chip);
}

absl::Status Simulator::PackTensor(uint32_t chip, const berth_tensor_rows* rows, void* packed,
                                   uint64_t size) const {
  BERTH_RETURN_IF_ERROR(CheckChip(chip));
  BERTH_RETURN_IF_ERROR(CheckFits(*rows, size));
  cpu::PackRows(rows->tensor, rows->first_row, rows->row_count,
                static_cast<const std::byte*>(rows->data), static_cast<std::byte*>(packed));
  return absl::OkStatus();
}

absl::Status Simulator::AddMemory(uint32_t chip, int descriptor, uint64_t size,
                                  berth_memory** memory) {
  BERTH_RETURN_IF_ERROR(CheckChip(chip));
  if (size == 0) return Invalid("an allocation needs a size");
  BERTH_ASSIGN_OR_RETURN(const Origin origin, engine_.Stamp(chip));
  if (engine_.TakeFault(chip, Fault::kAllocationFailure)) {
    return absl::ResourceExhaustedError("the allocation failed (injected)");
  }
  if (engine_.TakeFault(chip, Fault::kSlowLoad)) {
    BERTH_RETURN_IF_ERROR(engine_.Stall(chip, Engine::Clock::now() + kSlowLoadStall));
  }
  const std::lock_guard lock(memory_[chip].mutex);
  BERTH_RETURN_IF_ERROR(engine_.Check(origin));
  const uint64_t free = options_.memory_bytes - memory_[chip].UsedBytes();
  if (size > free || RoundUp(size, kAlignment) > free) {
    return Error(absl::StatusCode::kResourceExhausted, "cannot allocate ", FormatBytes(size),
                 " on a chip that has ", FormatBytes(free), " free");
  }
  BERTH_ASSIGN_OR_RETURN(
      Mapping mapping, descriptor < 0 ? Mapping::Private(size) : Mapping::OfFile(descriptor, size));
  auto owned = std::make_unique<berth_memory>(
      berth_memory{origin, std::move(mapping), options_.memory_bytes - free});
  *memory = owned.get();
  memory_[chip].allocations.emplace(*memory, std::move(owned));
  return absl::OkStatus();
}

void Simulator::Free(berth_memory* memory) {
  if (memory == nullptr) return;
  ChipMemory& owner = memory_[memory->origin.chip];
  std::unique_lock lock(owner.mutex);
  // Unmapping takes a while, so it happens after the lock has gone.
  const auto released = owner.allocations.extract(memory);
  lock.unlock();
}

absl::Status Simulator::Write(const berth_span* to, const void* data) {
  BERTH_ASSIGN_OR_RETURN(const MutableBytes bytes, Access(*to));
  return PaceWrite(*to, bytes.size(), [&] {
    std::copy_n(static_cast<const std::byte*>(data), bytes.size(), bytes.begin());
  });
}

absl::Status Simulator::Read(const berth_span* from, void* data) {
  BERTH_ASSIGN_OR_RETURN(const MutableBytes bytes, Access(*from));
  StickBit(*from);
  if (from->memory == nullptr) return absl::OkStatus();
  const std::shared_lock lock(memory_[from->memory->origin.chip].contents);
  std::ranges::copy(bytes, static_cast<std::byte*>(data));
  return absl::OkStatus();
}

absl::Status Simulator::WriteTensor(const berth_span* to, const berth_tensor_rows* rows) {
  BERTH_ASSIGN_OR_RETURN(const MutableBytes bytes, Access(*to));
  BERTH_RETURN_IF_ERROR(CheckFits(*rows, bytes.size()));
  return PaceWrite(*to, rows->row_count * RowBytes(rows->tensor), [&] {
    cpu::PackRows(rows->tensor, rows->first_row, rows->row_count,
                  static_cast<const std::byte*>(rows->data), bytes.data());
  });
}

absl::Status Simulator::PaceWrite(const berth_span& to, uint64_t bytes,
                                  absl::FunctionRef<void()> write) {
  if (to.memory == nullptr) return absl::OkStatus();
  const Origin origin = to.memory->origin;
  const Engine::Clock::time_point end = engine_.BookWrite(origin.chip, bytes);
  {
    const std::shared_lock lock(memory_[origin.chip].contents);
    write();
  }
  StickBit(to);
  // A reset may have come meanwhile.
  BERTH_RETURN_IF_ERROR(engine_.Check(origin));
  return engine_.Stall(origin.chip, end);
}

absl::Status Simulator::GetMemoryStatistics(uint32_t chip, berth_memory_statistics* statistics) {
  BERTH_RETURN_IF_ERROR(CheckChip(chip));
  ChipMemory& memory = memory_[chip];
  const std::lock_guard lock(memory.mutex);
  CopyOut({.used_bytes = memory.UsedBytes(), .allocation_count = memory.allocations.size()},
          statistics);
  return absl::OkStatus();
}

absl::Status Simulator::RegisterHostMemory(uint32_t chip, const berth_host_range* range,
                                           berth_host_memory** memory) {
  BERTH_RETURN_IF_ERROR(CheckChip(chip));
  BERTH_RETURN_IF_ERROR(engine_.Stamp(chip).status());
  if (range->address == nullptr) return Invalid("host memory needs an address");
  *memory = Keep(berth_host_memory{chip, {static_cast<std::byte*>(range->address), range->size}});
  return absl::OkStatus();
}

absl::Status Simulator::MeasureTensor(uint32_t chip, uint32_t space, const berth_tensor* tensor,
                                      uint64_t* bytes) const {
  BERTH_RETURN_IF_ERROR(CheckChip(chip));
  BERTH_ASSIGN_OR_RETURN(*bytes, sim::MeasureTensor(space, *tensor));
  return absl::OkStatus();
}

absl::Status Simulator::MeasureProgram(uint32_t chip, const berth_program_desc* desc,
                                       berth_program_size* size) const {
  BERTH_RETURN_IF_ERROR(CheckChip(chip));
  BERTH_ASSIGN_OR_RETURN(const uint64_t bytes,
                         MeasureWorkspace(ProgramImage::From(*desc), options_.threads));
  CopyOut({.workspace_bytes = bytes}, size);
  return absl::OkStatus();
}

absl::Status Simulator::LoadProgram(uint32_t chip, const berth_program_desc* desc,
                                    berth_program** program) {
  BERTH_RETURN_IF_ERROR(CheckChip(chip));
  BERTH_ASSIGN_OR_RETURN(const Origin origin, engine_.Stamp(chip));
  ProgramImage image = ProgramImage::From(*desc);
  BERTH_ASSIGN_OR_RETURN(const uint64_t bytes, MeasureWorkspace(image, options_.threads));
  *program = Keep(berth_program{origin, std::move(image), bytes});
  return absl::OkStatus();
}

absl::Status Simulator::CreatePlan(const berth_plan_desc* desc, berth_plan** plan) {
  std::vector<PlanPart> parts;
  for (const berth_plan_part* part : std::span(desc->parts, desc->part_count)) {
    parts.push_back(PlanPart::From(*part));
  }
  BERTH_ASSIGN_OR_RETURN(berth_plan bound, BindPlan(parts));
  for (const BoundPart& part : bound.parts) {
    BERTH_RETURN_IF_ERROR(engine_.Check(part.origin));
    if (LinkGroup(part.origin.chip) != LinkGroup(bound.parts[0].origin.chip)) {
      return Invalid("the chips of a plan must be linked");
    }
  }
  *plan = Keep(std::move(bound));
  return absl::OkStatus();
}

void Simulator::Release(void* object) {
  std::unique_lock lock(mutex_);
  const auto released = objects_.extract(object);
  lock.unlock();
}

absl::Status Simulator::Submit(const berth_job* job) {
  return job->plan != nullptr ? engine_.Submit(job->id, *job->plan) : Invalid("a job needs a plan");
}

absl::Status Simulator::SetTiming(berth_plan* plan, uint32_t is_on) {
  for (const BoundPart& part : plan->parts) {
    BERTH_RETURN_IF_ERROR(engine_.Check(part.origin));
    part.command_ns.reset();
    if (is_on != 0) part.command_ns.emplace(part.program->image.commands.size());
  }
  return absl::OkStatus();
}

absl::Status Simulator::GetCommandTimes(berth_plan* plan, uint32_t part, uint32_t count,
                                        uint64_t* nanoseconds) {
  if (part >= plan->parts.size()) return Invalid("the plan has no part ", part);
  BERTH_RETURN_IF_ERROR(engine_.Check(plan->parts[part].origin));
  const std::optional<std::vector<uint64_t>>& times = plan->parts[part].command_ns;
  if (!times) return Invalid("the plan's timing is off");
  if (count != times->size())
    return Invalid("the part has ", times->size(), " commands, not ", count);
  std::ranges::copy(*times, nanoseconds);
  return absl::OkStatus();
}

absl::Status Simulator::QueryHealth(uint32_t chip, berth_chip_health* health) {
  BERTH_RETURN_IF_ERROR(CheckChip(chip));
  CopyOut(engine_.Health(chip), health);
  return absl::OkStatus();
}

absl::Status Simulator::Reset(uint32_t chip, uint32_t level) {
  BERTH_RETURN_IF_ERROR(CheckChip(chip));
  if (ResetGroup(chip, level) == BERTH_NO_GROUP) {
    return Unimplemented("the simulator has no reset of level ", level);
  }
  std::vector<uint32_t> reach;
  for (uint32_t other = 0; other < options_.chip_count(); ++other) {
    if (ResetGroup(other, level) == ResetGroup(chip, level)) reach.push_back(other);
  }
  BERTH_RETURN_IF_ERROR(engine_.Reset(chip, reach, level));
  if (level < BERTH_RESET_CONFIGURATION) return absl::OkStatus();
  for (const uint32_t reached : reach) {
    const std::scoped_lock lock(memory_[reached].mutex, memory_[reached].contents);
    for (const auto& [key, memory] : memory_[reached].allocations) {
      if (!engine_.Check(memory->origin).ok()) memory->mapping.Discard();
    }
  }
  return absl::OkStatus();
}

absl::Status Simulator::Inject(uint32_t chip, const char* kind, uint32_t after_jobs) {
  BERTH_RETURN_IF_ERROR(CheckChip(chip));
  const absl::StatusOr<Fault> fault = ParseFault(kind, /*lacks=*/{Fault::kIllegalAddress});
  if (fault.ok()) return engine_.Inject(chip, *fault, after_jobs);
  const std::lock_guard lock(memory_[chip].mutex);
  Defects defects = engine_.DefectsOf(chip);
  if (!defects.Change(kind, memory_[chip].UsedBytes()))
    return Unimplemented(fault.status().message(), " For its hardware, it has ", Defects::kNames,
                         ".");
  if (after_jobs > 0) return Invalid(kind, " cannot wait for jobs");
  engine_.SetDefects(chip, defects);
  return absl::OkStatus();
}

void Simulator::StickBit(const berth_span& span) {
  if (span.memory == nullptr) return;
  const std::optional<uint64_t> stuck = engine_.DefectsOf(span.memory->origin.chip).stuck_address;
  const uint64_t start = span.memory->address + span.offset;
  if (stuck && *stuck >= start && *stuck - start < span.size)
    span.memory->mapping.bytes()[*stuck - span.memory->address] |= std::byte{1 << 6};
}

absl::Status Simulator::CheckChip(uint32_t chip) const {
  return chip < options_.chip_count() ? absl::OkStatus() : Invalid("there is no chip ", chip);
}

absl::StatusOr<MutableBytes> Simulator::Access(const berth_span& span) {
  if (span.memory != nullptr) BERTH_RETURN_IF_ERROR(engine_.Check(span.memory->origin));
  return Resolve(span);
}

int32_t Simulator::LinkGroup(uint32_t chip) const {
  return options_.links_boards ? 0 : static_cast<int32_t>(chip / options_.chips_per_board);
}

int32_t Simulator::ResetGroup(uint32_t chip, uint32_t level) const {
  if (level > BERTH_RESET_DOMAIN) return BERTH_NO_GROUP;
  const bool whole_board = level == BERTH_RESET_DOMAIN && options_.resets_whole_board;
  return static_cast<int32_t>(whole_board ? chip / options_.chips_per_board : chip);
}

uint64_t Simulator::ChipMemory::UsedBytes() const {
  uint64_t used = 0;
  for (const auto& [key, memory] : allocations) {
    used += RoundUp(memory->mapping.bytes().size(), kAlignment);
  }
  return used;
}

template <typename T>
T* Simulator::Keep(T object) {
  auto owned = std::make_shared<T>(std::move(object));
  const std::lock_guard lock(mutex_);
  objects_.emplace(owned.get(), owned);
  return owned.get();
}

}  // namespace berth::sim
