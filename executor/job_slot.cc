#include "executor/job_slot.h"

#include <algorithm>

#include "absl/log/check.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "calbin/conversions.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

using enum JobFailure::Kind;
using Clock = std::chrono::steady_clock;

constexpr auto kLongestWait = std::chrono::milliseconds(100);

}  // namespace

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

PlanPart JobSlot::PartFor(int program, int segment, size_t chip) const {
  const manifest::Program& source = manifest_.programs(program);
  const ChipImage& image = chips_[chip];
  berth_host_memory* host = registrations_[chip].get();
  PlanPart part = image.bindings;
  part.program = image.programs[program][segment].get();
  part.input = {buffers_[chip].get(), 0, source.input_bytes()};
  part.output = {buffers_[chip].get(), image.footprint.input_bytes, source.output_bytes()};
  if (segment == 0) part.uploads.push_back({host, 0, part.input});
  for (const manifest::Port& port : source.outputs()) {
    if (port.chip() != chip || segment != source.segments_size() - 1) continue;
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

void JobSlot::Submit() {
  segment_ = 0;
  times_ = {};
  failure_.reset();
  SubmitSegment();
}

void JobSlot::SubmitSegment() {
  watchdogs_.assign(chips_.size(), {});
  next_look_.reset();
  std::unique_lock lock(mutex_);
  CHECK(state_ == State::kPreparing || state_ == State::kFree);
  state_ = State::kSubmitted;
  completion_.reset();
  lock.unlock();
  const absl::Status submitted = driver().Submit(plans_[program_][segment_].get(), *this);
  if (submitted.ok()) return;
  lock.lock();
  state_ = State::kFree;
  // Part of the job has run, unless this is its first segment.
  failure_ = {segment_ == 0 ? kRefused : kFailed, submitted};
  ended_ = Clock::now();
}

bool JobSlot::Await(std::chrono::milliseconds timeout) {
  if (failure_) return true;
  const Duration look_interval = Duration(timeout) / Watchdog::kLooksPerTimeout;
  const Time start = Clock::now();
  if (!next_look_) next_look_ = start + look_interval;
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, std::min(*next_look_, start + kLongestWait),
                      [&] { return completion_ || interrupted_ || woken_; });
  woken_ = false;
  if (completion_) {
    state_ = State::kFree;
    ended_ = completed_;
    const Completion completion = *completion_;
    lock.unlock();
    return Complete(completion);
  }
  if (interrupted_) {
    return Quarantine({kInterrupted, absl::AbortedError("the job was given up for a reset")});
  }
  if (Clock::now() < *next_look_) return false;

  lock.unlock();
  const std::vector<std::string> stuck = StuckChips();
  next_look_.reset();
  lock.lock();
  if (stuck.empty() || completion_) return false;
  return Quarantine({kTimedOut,
                     Error(absl::StatusCode::kDeadlineExceeded, "a job made no progress for ",
                           timeout.count(), " ms"),
                     stuck});
}

bool JobSlot::Complete(const Completion& completion) {
  if (!completion.status.ok()) {
    failure_ = {kFailed, completion.status};
    return true;
  }
  times_.upload += completion.upload;
  times_.compute += completion.compute;
  times_.download += completion.download;
  times_.modelled += completion.modelled;
  if (++segment_ == plans_[program_].size()) return true;
  SubmitSegment();
  return failure_.has_value();
}

bool JobSlot::Quarantine(JobFailure failure) {
  state_ = State::kQuarantined;
  failure_ = std::move(failure);
  ended_ = Clock::now();
  return true;
}

std::vector<std::string> JobSlot::StuckChips() {
  std::vector<std::string> stuck;
  for (size_t i = 0; i < chips_.size(); ++i) {
    const Chip& chip = chips_[i].chip;
    // A chip that cannot even say how it is shows no progress.
    if (watchdogs_[i].Look(driver().QueryHealth(chip.index).value_or(berth_chip_health{}))) {
      stuck.push_back(chip.id);
    }
  }
  return stuck;
}

void JobSlot::OnCompletion(Completion completion) {
  {
    const std::lock_guard lock(mutex_);
    completion_ = std::move(completion);
    completed_ = Clock::now();
  }
  // The slot cannot be destroyed meanwhile: its destructor waits in Forget().
  changed_.notify_all();
}

void JobSlot::Wake() {
  const std::lock_guard lock(mutex_);
  woken_ = true;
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
