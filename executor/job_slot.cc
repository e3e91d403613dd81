#include "executor/job_slot.h"

#include <algorithm>

#include "absl/log/check.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "calbin/conversions.h"
#include "driver_shim/timeout.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

using enum JobFailure::Kind;
using Clock = std::chrono::steady_clock;

constexpr auto kLongestWait = std::chrono::milliseconds(100);
constexpr size_t kMostSpans = 256;

uint64_t SizeOf(const manifest::Port& port) { return TensorBytes(FromManifest(port.tensor())); }

}  // namespace

absl::StatusOr<std::unique_ptr<JobSlot>> JobSlot::Create(const manifest::Manifest& manifest,
                                                         std::span<const ChipImage> chips,
                                                         SegmentHook* hook,
                                                         std::shared_ptr<SlotSignal> signal) {
  const Footprint& sizes = chips[0].footprint;
  BERTH_ASSIGN_OR_RETURN(Mapping host, Mapping::Shareable(sizes.input_bytes + sizes.output_bytes));
  std::unique_ptr<JobSlot> slot(
      new JobSlot(manifest, chips, hook, std::move(signal), std::move(host)));
  BERTH_RETURN_IF_ERROR(slot->CreatePlans());
  return slot;
}

JobSlot::~JobSlot() {
  for (const ChipImage& image : chips_) image.chip.driver->Forget(*this);
}

absl::Status JobSlot::CreatePlans() {
  for (const ChipImage& image : chips_) {
    const Chip& chip = image.chip;
    BERTH_ASSIGN_OR_RETURN(registrations_.emplace_back(), chip.driver->Register(chip.index, host_));
    BERTH_ASSIGN_OR_RETURN(buffers_.emplace_back(),
                           chip.driver->Allocate(chip.index, image.footprint.input_bytes +
                                                                 image.footprint.output_bytes));
  }
  for (const manifest::Program& program : manifest_.programs()) {
    std::vector<Plan>& plans = plans_.emplace_back();
    for (int segment = 0; segment < program.segments_size(); ++segment) {
      Plan& added = plans.emplace_back();
      std::vector<PlanPart> parts;
      for (int chip = 0; chip < manifest_.chips_size(); ++chip) {
        if (IsEmpty(program.segments(segment).streams(chip))) continue;
        added.chips.push_back(chip);
        parts.push_back(PartFor(program, segment, chip));
      }
      BERTH_ASSIGN_OR_RETURN(added.handle, driver(added.chips[0]).CreatePlan(parts));
    }
  }
  return absl::OkStatus();
}

PlanPart JobSlot::PartFor(const manifest::Program& program, int segment, int chip) const {
  const ChipImage& image = chips_[chip];
  const manifest::Stream& stream = program.segments(segment).streams(chip);
  berth_host_memory* host = registrations_[chip].get();
  PlanPart part = image.bindings;
  part.program = image.programs.at(&stream).get();
  part.input = {buffers_[chip].get(), 0, program.input_bytes()};
  part.output = {buffers_[chip].get(), image.footprint.input_bytes, program.output_bytes()};
  for (const Transfer& transfer : TransfersOf(program, segment, chip)) {
    const berth_span& region = transfer.is_input ? part.input : part.output;
    (transfer.is_upload ? part.uploads : part.downloads)
        .push_back({host,
                    (transfer.is_input ? 0 : chips_[0].footprint.input_bytes) + transfer.offset,
                    {region.memory, region.offset + transfer.offset, transfer.size}});
  }
  return part;
}

MutableBytes JobSlot::Prepare(int program) {
  {
    const std::lock_guard lock(signal_->mutex);
    CHECK(state_ == State::kFree || state_ == State::kPreparing);
    state_ = State::kPreparing;
  }
  position_ = {program, 0};
  stream_times_ = nullptr;
  const MutableBytes input = host_.bytes().first(manifest_.programs(program).input_bytes());
  std::ranges::fill(input, std::byte{0});
  for (const manifest::Port& port : manifest_.programs(program).outputs())
    std::ranges::fill(output().subspan(port.offset(), SizeOf(port)), std::byte{0xFF});
  return input;
}

MutableBytes JobSlot::output() const {
  return host_.bytes().subspan(chips_[0].footprint.input_bytes,
                               manifest_.programs(position_.program).output_bytes());
}

void JobSlot::TimeCommands(Timer timer, std::vector<StreamTimes>& times) {
  timer_ = timer;
  stream_times_ = &times;
}

absl::Status JobSlot::CollectTimes(const Completion& completion) {
  const manifest::Segment& segment =
      manifest_.programs(position_.program).segments(position_.segment);
  const Duration whole =
      completion.compute > Duration() ? completion.compute : ended_ - segment_submitted_;
  Driver& own = driver(plan().chips[0]);
  for (uint32_t part = 0; const int chip : plan().chips) {
    std::vector<uint64_t> times(segment.streams(chip).commands_size(),
                                std::chrono::nanoseconds(whole).count() / plan().chips.size());
    if (timer_ == Timer::kDriver)
      BERTH_RETURN_IF_ERROR(own.GetCommandTimes(plan().handle.get(), part++, times));
    stream_times_->push_back({position_, chip, std::move(times)});
  }
  return timer_ == Timer::kDriver ? own.SetTiming(plan().handle.get(), false) : absl::OkStatus();
}

absl::Status JobSlot::SubmitSegment() {
  Driver& own = driver(plan().chips[0]);
  if (stream_times_ != nullptr && timer_ == Timer::kDriver)
    BERTH_RETURN_IF_ERROR(own.SetTiming(plan().handle.get(), true));
  segment_submitted_ = Clock::now();
  return own.Submit(plan().handle.get(), *this);
}

void JobSlot::Submit() {
  times_ = {};
  spans_.clear();
  failure_.reset();
  GoTo({position_.program, 0}, kRefused);
}

bool JobSlot::GoTo(SegmentHook::Position next, JobFailure::Kind if_refused) {
  if (hook_ != nullptr) {
    const absl::StatusOr<SegmentHook::Position> steered =
        hook_->Steer(next, {host_.bytes(), output(), spans_});
    if (!steered.ok()) return Fail({hook_->KindOfError(), steered.status()});
    next = *steered;
  }
  const int segments = manifest_.programs(next.program).segments_size();
  if (next.segment == segments) return true;
  position_ = next;
  watchdogs_.assign(chips_.size(), {});
  next_look_.reset();
  std::unique_lock lock(signal_->mutex);
  CHECK(state_ == State::kPreparing || state_ == State::kFree);
  state_ = State::kSubmitted;
  completion_.reset();
  has_more_segments_ = next.segment + 1 < segments;
  lock.unlock();
  if (const absl::Status status = SubmitSegment(); !status.ok()) {
    lock.lock();
    state_ = State::kFree;
    lock.unlock();
    return Fail({if_refused, status});
  }
  if (hook_ != nullptr) hook_->WhileRunning();
  return false;
}

void JobSlot::Poll() {
  std::unique_lock lock(signal_->mutex);
  if (state_ == State::kSubmitted && completion_ && has_more_segments_) Complete(lock);
}

bool JobSlot::Await(std::chrono::milliseconds timeout) {
  if (failure_) return true;
  const Duration look_interval = Duration(timeout) / Watchdog::kLooksPerTimeout;
  const Time start = Clock::now();
  if (!next_look_) next_look_ = start + look_interval;
  std::unique_lock lock(signal_->mutex);
  signal_->changed.wait_until(lock, std::min(*next_look_, start + kLongestWait),
                              [&] { return completion_ || interrupted_ || signal_->is_set; });
  signal_->is_set = false;
  if (completion_) return Complete(lock);
  if (interrupted_) {
    return Quarantine({kInterrupted, absl::AbortedError("the job was given up for a reset")}, lock);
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
                     stuck},
                    lock);
}

bool JobSlot::Complete(std::unique_lock<std::mutex>& lock) {
  state_ = State::kFree;
  ended_ = completed_;
  const Completion completion = completion_.value();
  const bool is_one_of_several = has_more_segments_ || !spans_.empty();
  lock.unlock();
  if (!completion.status.ok()) return Fail({kFailed, completion.status});
  if (stream_times_ != nullptr) {
    if (const absl::Status status = CollectTimes(completion); !status.ok())
      return Fail({kFailed, status});
  }
  times_.upload += completion.upload;
  times_.compute += completion.compute;
  times_.download += completion.download;
  times_.modelled += completion.modelled;
  if (is_one_of_several && spans_.size() < kMostSpans)
    spans_.push_back({plan().chips[0], segment_submitted_, ended_});
  // Part of the job has run, so it can no longer count as refused.
  return GoTo({position_.program, position_.segment + 1}, kFailed);
}

bool JobSlot::Quarantine(JobFailure failure, std::unique_lock<std::mutex>& lock) {
  state_ = State::kQuarantined;
  lock.unlock();
  return Fail(std::move(failure));
}

bool JobSlot::Fail(JobFailure failure) {
  failure_ = std::move(failure);
  ended_ = Clock::now();
  if (hook_ != nullptr) hook_->Abandon();
  return true;
}

std::vector<std::string> JobSlot::StuckChips() {
  std::vector<std::string> stuck;
  for (const int index : plan().chips) {
    const Chip& chip = chips_[index].chip;
    // A chip that cannot even say how it is shows no progress.
    if (watchdogs_[index].Look(
            chip.driver->QueryHealth(chip.index).value_or(berth_chip_health{}))) {
      stuck.push_back(chip.id);
    }
  }
  return stuck;
}

void JobSlot::OnCompletion(Completion completion) {
  {
    const std::lock_guard lock(signal_->mutex);
    completion_ = std::move(completion);
    completed_ = Clock::now();
    if (has_more_segments_) signal_->is_set = true;
  }
  // The slot cannot be destroyed meanwhile: its destructor waits in Forget().
  signal_->changed.notify_all();
}

void JobSlot::Wake() {
  const std::lock_guard lock(signal_->mutex);
  signal_->is_set = true;
  signal_->changed.notify_all();
}

void JobSlot::Interrupt() {
  const std::lock_guard lock(signal_->mutex);
  interrupted_ = true;
  signal_->changed.notify_all();
}

bool JobSlot::IsOver(std::span<const std::string> reset, std::chrono::milliseconds patience) const {
  const auto was_reset = [&](int chip) {
    return std::ranges::count(reset, chips_[chip].chip.id) > 0;
  };
  if (!in_use_by_device() || std::ranges::any_of(plan().chips, was_reset)) return true;
  std::unique_lock lock(signal_->mutex);
  return WaitInLooks(patience, [&](auto look) {
    return signal_->changed.wait_for(lock, look, [&] { return completion_.has_value(); });
  });
}

bool JobSlot::in_use_by_device() const {
  const std::lock_guard lock(signal_->mutex);
  return (state_ == State::kSubmitted || state_ == State::kQuarantined) && !completion_;
}

}  // namespace berth
