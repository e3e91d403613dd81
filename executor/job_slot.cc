#include "executor/job_slot.h"

#include <algorithm>

#include "absl/log/check.h"
#include "absl/strings/str_join.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "calbin/conversions.h"
#include "executor/watchdog.h"
#include "kernels/tensor.h"

namespace berth {

absl::StatusOr<std::unique_ptr<JobSlot>> JobSlot::Create(const manifest::Manifest& manifest,
                                                         std::span<const ChipImage> chips) {
  const Footprint& sizes = chips[0].footprint;
  BERTH_ASSIGN_OR_RETURN(Mapping host, Mapping::Shareable(sizes.input_bytes + sizes.output_bytes));
  std::unique_ptr<JobSlot> slot(new JobSlot(manifest, chips, std::move(host)));
  BERTH_RETURN_IF_ERROR(slot->CreatePlans());
  return slot;
}

absl::Status JobSlot::CreatePlans() {
  for (const ChipImage& image : chips_) {
    const uint32_t chip = image.chip.index;
    BERTH_ASSIGN_OR_RETURN(registrations_.emplace_back(), driver().Register(chip, host_));
    BERTH_ASSIGN_OR_RETURN(
        buffers_.emplace_back(),
        driver().Allocate(chip, image.footprint.input_bytes + image.footprint.output_bytes));
  }
  for (int program = 0; program < manifest_.programs_size(); ++program) {
    auto& segments = plans_.emplace_back();
    for (int segment = 0; segment < manifest_.programs(program).segments_size(); ++segment) {
      std::vector<PlanPart> parts;
      parts.reserve(chips_.size());
      for (size_t chip = 0; chip < chips_.size(); ++chip)
        parts.push_back(PartFor(program, segment, chip));
      BERTH_ASSIGN_OR_RETURN(segments.emplace_back(), driver().CreatePlan(parts));
    }
  }
  return absl::OkStatus();
}

PlanPart JobSlot::PartFor(int index, int segment, size_t chip) const {
  const manifest::Program& program = manifest_.programs(index);
  const ChipImage& image = chips_[chip];
  berth_host_memory* host = registrations_[chip].get();
  PlanPart part = image.bindings;
  part.program = image.programs[index][segment].get();
  part.input = {buffers_[chip].get(), 0, program.input_bytes()};
  part.output = {buffers_[chip].get(), image.footprint.input_bytes, program.output_bytes()};
  if (segment == 0) part.uploads.push_back({host, 0, part.input});
  for (const manifest::Port& port : program.outputs()) {
    if (port.chip() != chip || segment != program.segments_size() - 1) continue;
    part.downloads.push_back({host,
                              chips_[0].footprint.input_bytes + port.offset(),
                              {part.output.memory, part.output.offset + port.offset(),
                               TensorBytes(FromManifest(port.tensor()))}});
  }
  return part;
}

MutableBytes JobSlot::Prepare(int program) {
  {
    const std::lock_guard lock(mutex_);
    CHECK(state_ == State::kFree || state_ == State::kPreparing);
    state_ = State::kPreparing;
  }
  program_ = program;
  const MutableBytes input = host_.bytes().first(manifest_.programs(program).input_bytes());
  std::ranges::fill(input, std::byte{0});
  std::ranges::fill(host_.bytes().subspan(chips_[0].footprint.input_bytes, output().size()),
                    std::byte{0xFF});
  return input;
}

Bytes JobSlot::output() const {
  return host_.bytes().subspan(chips_[0].footprint.input_bytes,
                               manifest_.programs(program_).output_bytes());
}

std::optional<JobFailure> JobSlot::Run(std::chrono::milliseconds timeout) {
  times_ = {};
  for (const DriverObject<berth_plan>& plan : plans_[program_]) {
    if (std::optional<JobFailure> failure = RunSegment(plan.get(), timeout)) return failure;
  }
  return std::nullopt;
}

std::optional<JobFailure> JobSlot::RunSegment(berth_plan* plan, std::chrono::milliseconds timeout) {
  using enum JobFailure::Kind;
  std::unique_lock lock(mutex_);
  CHECK(state_ == State::kPreparing || state_ == State::kFree);
  state_ = State::kSubmitted;
  completion_.reset();
  lock.unlock();
  const absl::Status submitted = driver().Submit(plan, *this);
  lock.lock();
  if (!submitted.ok()) {
    state_ = State::kFree;
    return JobFailure{kRefused, submitted};
  }

  std::vector<Watchdog> watchdogs;
  const auto look_interval = std::chrono::microseconds(timeout) / Watchdog::kLooksPerTimeout;
  while (!changed_.wait_for(lock, look_interval, [&] { return completion_ || interrupted_; })) {
    lock.unlock();
    watchdogs.resize(chips_.size());
    std::vector<std::string> stuck;
    for (size_t i = 0; i < chips_.size(); ++i) {
      // A chip that cannot even say how it is shows no progress.
      if (watchdogs[i].Look(
              driver().QueryHealth(chips_[i].chip.index).value_or(berth_chip_health{}))) {
        stuck.push_back(chips_[i].chip.id);
      }
    }
    lock.lock();
    if (stuck.empty() || completion_) continue;
    state_ = State::kQuarantined;
    return JobFailure{kTimedOut,
                      Error(absl::StatusCode::kDeadlineExceeded, "a job made no progress for ",
                            timeout.count(), " ms"),
                      stuck};
  }
  if (!completion_) {
    state_ = State::kQuarantined;
    return JobFailure{kInterrupted, absl::AbortedError("the job was given up for a reset")};
  }
  state_ = State::kFree;
  if (!completion_->status.ok()) return JobFailure{kFailed, completion_->status};
  times_.upload += completion_->upload;
  times_.compute += completion_->compute;
  times_.download += completion_->download;
  return std::nullopt;
}

void JobSlot::OnCompletion(Completion completion) {
  {
    const std::lock_guard lock(mutex_);
    completion_ = std::move(completion);
  }
  // The slot cannot be destroyed meanwhile: its destructor waits in Forget().
  changed_.notify_all();
}

void JobSlot::Interrupt() {
  const std::lock_guard lock(mutex_);
  interrupted_ = true;
  changed_.notify_all();
}

bool JobSlot::in_use_by_device() const {
  const std::lock_guard lock(mutex_);
  return (state_ == State::kSubmitted || state_ == State::kQuarantined) && !completion_;
}

}  // namespace berth
