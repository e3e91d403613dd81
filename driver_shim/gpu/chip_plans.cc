#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "driver_shim/gpu/binding.h"
#include "driver_shim/gpu/chip.h"
#include "driver_shim/gpu/submissions.h"
#include "kernels/gpu/collectives.h"
#include "kernels/gpu/layout.h"

namespace berth::gpu {
namespace {

absl::Status CheckChips(std::span<const PlanPart> parts) {
  if (parts.empty() || parts.size() > kMostLinkedChips)
    return Invalid("a plan has 1 to ", kMostLinkedChips, " parts");
  std::vector<const Chip*> chips;
  for (const PlanPart& part : parts) {
    if (part.program == nullptr) return Invalid("a plan needs a program");
    const Chip* chip = part.program->chip;
    if (std::ranges::count(chips, chip) > 0) return Invalid("a plan has a chip twice");
    const int32_t group = chip->adapter().link_group;
    if (!chips.empty() && (group == BERTH_NO_GROUP || group != chips[0]->adapter().link_group))
      return Invalid("these GPUs are not linked, so they cannot share a plan");
    chips.push_back(chip);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<berth_plan*> Chip::CreatePlan(std::span<const PlanPart> parts) {
  BERTH_RETURN_IF_ERROR(CheckChips(parts));
  std::vector<berth_plan*> plans;
  absl::Cleanup release = [&] {
    for (const berth_plan* plan : plans) plan->chip->Release(plan);
  };
  std::vector<Work> works(parts.size());
  std::vector<LinkedPart> linked;
  for (size_t i = 0; i < parts.size(); ++i) {
    Chip& chip = *parts[i].program->chip;
    BERTH_ASSIGN_OR_RETURN(berth_plan * plan, chip.BeginPart(parts[i], parts, works[i]));
    plans.push_back(plan);
    const std::lock_guard lock(chip.mutex_);
    LinkedPart& part = linked.emplace_back(LinkedPart{works[i].dispatches});
    if (plan->flags == nullptr) continue;
    part.flags = plan->flags->address;
    part.host_words = plan->host_words->address;
    part.waits = chip.counter_->address + sizeof(uint32_t);
  }
  BERTH_ASSIGN_OR_RETURN(const uint32_t meetings, LinkCollectives(linked));
  for (size_t i = 0; i < parts.size(); ++i) {
    plans[i]->meeting_count = meetings;
    BERTH_RETURN_IF_ERROR(plans[i]->chip->CompletePart(*plans[i], std::move(works[i])));
  }
  std::move(release).Cancel();
  plans[0]->parts = plans;
  return plans[0];
}

void Chip::DestroyPlan(const berth_plan& plan) {
  for (const berth_plan* part : std::vector(plan.parts)) part->chip->Release(part);
}

absl::StatusOr<berth_plan*> Chip::BeginPart(const PlanPart& part, std::span<const PlanPart> all,
                                            Work& work) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return resets_waiting_ == 0; });
  BERTH_RETURN_IF_ERROR(Usable());
  auto plan = std::make_unique<berth_plan>();
  plan->chip = this;
  BERTH_ASSIGN_OR_RETURN(work, Bind(part, adapter_->tuning, *plan));
  if (kernels_) kernels_->Substitute(work.dispatches);
  if (std::ranges::none_of(work.dispatches, &Dispatch::shared_bytes)) return Keep(std::move(plan));

  const auto link = [&]() -> absl::Status {
    for (const PlanPart& peer : all) {
      if (&peer != &part) BERTH_RETURN_IF_ERROR(device_->Reach(peer.program->chip->adapter()));
    }
    BERTH_ASSIGN_OR_RETURN(plan->flags, device_->Allocate(RoundUp(kFlagBytes, kAlignment)));
    BERTH_ASSIGN_OR_RETURN(plan->host_words, device_->AllocateOnHost(kAlignment));
    return absl::OkStatus();
  };
  BERTH_RETURN_IF_ERROR(Noted(link()));
  work.uploads.push_back({plan->host_words.get(), sizeof(uint32_t) * kFirstMeeting,
                          plan->flags.get(), 0, sizeof(uint32_t)});
  for (const Dispatch& dispatch : work.dispatches)
    plan->link_bytes += (all.size() - 1) * dispatch.shared_bytes;
  return Keep(std::move(plan));
}

absl::Status Chip::CompletePart(berth_plan& plan, Work work) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return resets_waiting_ == 0; });
  if (plan.is_stale) return absl::AbortedError("the chip was reset");
  {
    // Jobs and health queries go on meanwhile. A reset waits, so the device and the work stay
    // valid.
    Device& device = *device_;
    ++compiles_;
    lock.unlock();
    const absl::Status compiled = device.Compile(work);
    lock.lock();
    --compiles_;
    changed_.notify_all();
    BERTH_RETURN_IF_ERROR(Noted(compiled));
  }
  BERTH_RETURN_IF_ERROR(Usable());
  if (const std::vector<TableRow> tables = JoinTables(work.dispatches); !tables.empty()) {
    const Bytes bytes = std::as_bytes(std::span(tables));
    auto buffer = device_->Allocate(RoundUp(bytes.size(), kAlignment));
    BERTH_RETURN_IF_ERROR(Noted(buffer.status()));
    plan.buffer = *std::move(buffer);
    BERTH_RETURN_IF_ERROR(Upload(plan.buffer.get(), 0, bytes));
    PointToTables(plan.buffer->address, work.dispatches);
  }
  CountOnDevice(counter_->address, work.dispatches);
  const std::vector<Work> pieces = CutWork(std::move(work), adapter_->most_submission_operations);
  auto recording = RecordPieces(*device_, pieces);
  BERTH_RETURN_IF_ERROR(Noted(recording.status()));
  plan.recording = *std::move(recording);
  plan.submission_count = pieces.size();
  return absl::OkStatus();
}

}  // namespace berth::gpu
