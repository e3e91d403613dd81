#include "executor/assistance.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "calbin/decoder.h"

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;
using enum JobFailure::Kind;

// Less than this is not worth a second chip, nor can two runs be sure of it.
constexpr double kLeastGain = 1.05;
constexpr int kTrialRuns = 2;

MutableBytes Box(MutableBytes region, const manifest::Handoff& handoff) {
  return region.subspan(handoff.offset(), handoff.size());
}

bool AreFinite(MutableBytes region,
               const google::protobuf::RepeatedPtrField<manifest::Handoff>& handoffs) {
  return std::ranges::all_of(handoffs, [&](const manifest::Handoff& handoff) {
    return std::ranges::all_of(ViewAs<float>(Box(region, handoff)),
                               [](float value) { return std::isfinite(value); });
  });
}

}  // namespace

// Carries the handoffs between the two sides, and keeps each to the other's timeline.
class Assistance::Relay final : public SegmentHook {
 public:
  explicit Relay(Assistance& owner) : owner_(owner) {}

  absl::StatusOr<Position> Steer(Position next, const Job& job) override {
    if (next.segment == 0) next.program = Begin(next.program, job.input);
    if (helper_ == nullptr) return next;
    if (next.segment == assist().primary_size()) {
      if (!is_trial_) End(std::nullopt);
      return next;
    }
    while (std::cmp_less(done_, assist().primary(next.segment).after())) {
      if (started_ == done_) StartHelper(job);
      if (!Join(job)) return Position{owner_.ways_[way_].program, 0};
    }
    if (started_ == done_ && done_ < assist().helper_size() &&
        std::cmp_less_equal(assist().helper(done_).after(), next.segment))
      StartHelper(job);
    return next;
  }

  void Abandon() override {
    if (helper_ == nullptr) return;
    const std::optional<JobFailure> fault = started_ > done_ ? AwaitHelper() : std::nullopt;
    helper_ = nullptr;
    owner_.GiveBack(fault);
  }

  std::optional<JobFailure> Probe(ResidentModel& model) override {
    std::unique_lock lock(owner_.mutex_);
    const bool is_timed = !owner_.finding_.empty();
    std::optional<size_t> best = owner_.chosen_;
    if (owner_.helper_ == nullptr || (is_timed && !best && owner_.is_proven_)) return std::nullopt;
    lock.unlock();

    Trial alone;
    Trial helped;
    if (!is_timed) {
      alone = helped = Try(model, std::nullopt, kTrialRuns);
      // The shares rise, so the time falls and then rises.
      for (size_t way = 0; helped.has_passed && way < owner_.ways_.size(); ++way) {
        const Trial next = Try(model, way, kTrialRuns);
        if (next.has_passed && next.seconds >= helped.seconds) break;
        helped = next;
        best = way;
      }
    } else {
      helped = best ? Try(model, best, 1) : Trial{.has_passed = true};
    }
    if (!helped.has_passed) return helped.failure;

    lock.lock();
    owner_.is_proven_ = true;
    if (is_timed) return std::nullopt;
    const double gain = alone.seconds / helped.seconds;
    if (gain >= kLeastGain) owner_.chosen_ = best;
    owner_.finding_ = gain >= kLeastGain
                          ? absl::StrFormat("a full chunk is %.2f times as fast with it", gain)
                          : "no share made a chunk faster";
    return std::nullopt;
  }

 private:
  struct Trial {
    bool has_passed = false;
    double seconds = INFINITY;
    std::optional<JobFailure> failure;  // The primary's own.
  };

  const manifest::Assist& assist() const { return owner_.AssistOf(way_); }

  Trial Try(ResidentModel& model, std::optional<size_t> way, int runs) {
    Trial trial;
    way_ = way.value_or(0);
    is_trial_ = true;
    do {
      if (way) helper_ = owner_.Borrow(true);
      if (way && helper_ == nullptr) {
        trial.has_passed = false;
        break;
      }
      const Time start = Clock::now();
      trial.failure = model.RunAgainstGolden(0, owner_.ways_[way_].program,
                                             AsBytes(assist().trial_input()), owner_.watchdog_);
      trial.seconds =
          std::min(trial.seconds, std::chrono::duration<double>(Clock::now() - start).count());
      trial.has_passed = !trial.failure && (!way || helper_ != nullptr);
      // The primary has just passed its golden, so wrong numbers are the helper's.
      if (helper_ != nullptr) End(std::exchange(trial.failure, std::nullopt));
    } while (trial.has_passed && --runs > 0);
    is_trial_ = false;
    return trial;
  }

  // Returns the program to run.
  int Begin(int program, Bytes input) {
    started_ = done_ = 0;
    if (!is_trial_) {
      std::unique_lock lock(owner_.mutex_);
      if (!owner_.chosen_ || owner_.ways_[*owner_.chosen_].program != program) return program;
      way_ = *owner_.chosen_;
      lock.unlock();
      const uint64_t offset = owner_.manifest_.programs(program).inputs(kRowCount).offset();
      if (std::cmp_less(ViewAs<int32_t>(input.subspan(offset))[0], assist().least_rows()))
        return program;
      helper_ = owner_.Borrow(false);
    }
    return helper_ != nullptr ? owner_.ways_[way_].primary_program : program;
  }

  void StartHelper(const Job& job) {
    const manifest::Stream& stream = assist().helper(started_).streams(0);
    helper_->Prepare(owner_.ways_[way_].first_helper_program + started_++);
    for (const manifest::Handoff& answer : stream.sends())
      std::ranges::fill(Box(helper_->output(), answer), std::byte{0xFF});
    for (const manifest::Handoff& question : stream.receives())
      std::ranges::copy(Box(job.output, question), Box(helper_->output(), question).begin());
    submitted_ = Clock::now();
    helper_->Submit();
  }

  std::optional<JobFailure> AwaitHelper() {
    while (!helper_->Await(owner_.watchdog_)) {
    }
    return helper_->failure();
  }

  // Tells a bad helper from a glitch or a request that overflows, neither of which is a reason to
  // reset it: a segment's answers to questions of zeros must be finite.
  std::optional<JobFailure> ExamineHelper(int segment) {
    const manifest::Stream& stream = assist().helper(segment).streams(0);
    const absl::Status cause = absl::InternalError("the helper's output is not finite");
    if (is_trial_) return JobFailure{kNotFinite, cause};
    helper_->Prepare(owner_.ways_[way_].first_helper_program + segment);
    for (const manifest::Handoff& question : stream.receives())
      std::ranges::fill(Box(helper_->output(), question), std::byte{0});
    helper_->Submit();
    if (std::optional<JobFailure> fault = AwaitHelper()) return fault;
    if (AreFinite(helper_->output(), stream.sends())) return std::nullopt;
    return JobFailure{kNotFinite, cause};
  }

  // Takes the helper's answers, or else gives the helper back.
  bool Join(const Job& job) {
    const manifest::Stream& stream = assist().helper(done_++).streams(0);
    std::optional<JobFailure> fault = AwaitHelper();
    // A question that is not finite is the primary's affair, and reaches its logits.
    const bool is_spoiled = !fault && !AreFinite(helper_->output(), stream.sends()) &&
                            AreFinite(helper_->output(), stream.receives());
    if (is_spoiled) fault = ExamineHelper(done_ - 1);
    if (fault || is_spoiled) {
      End(fault, /*has_failed=*/true);
      return false;
    }
    for (const manifest::Handoff& answer : stream.sends())
      std::ranges::copy(Box(helper_->output(), answer), Box(job.output, answer).begin());
    job.spans.push_back({SegmentSpan::kHelper, submitted_, helper_->ended()});
    return true;
  }

  void End(const std::optional<JobFailure>& fault, bool has_failed = false) {
    helper_ = nullptr;
    if (!is_trial_) owner_.CountChunk(has_failed);
    owner_.GiveBack(fault);
  }

  Assistance& owner_;
  bool is_trial_ = false;
  JobSlot* helper_ = nullptr;  // While it is borrowed.
  size_t way_ = 0;
  int started_ = 0;  // The helper's segments.
  int done_ = 0;
  Time submitted_;
};

std::unique_ptr<SegmentHook> Assistance::NewSegmentHook() { return std::make_unique<Relay>(*this); }

void Assistance::Attach(std::unique_ptr<ResidentModel> helper) {
  const std::lock_guard lock(mutex_);
  helper_ = std::move(helper);
  is_proven_ = false;
  counters_.reason = "it is being checked";
}

Assistance::Withdrawn Assistance::Withdraw(std::string reason) {
  std::unique_lock lock(mutex_);
  is_leaving_ = true;
  if (is_borrowed_) helper_->Interrupt();
  given_back_.wait(lock, [&] { return !is_borrowed_; });
  is_leaving_ = false;
  counters_.reason = fault_ ? std::string(fault_->cause.message()) : std::move(reason);
  return {std::move(helper_), std::exchange(fault_, std::nullopt), is_proven_};
}

JobSlot* Assistance::Borrow(bool for_trial) {
  const std::lock_guard lock(mutex_);
  // During a move, the golden at the new place and a job at the old one may both ask.
  if (helper_ == nullptr || is_borrowed_ || fault_ || is_leaving_ || (!is_proven_ && !for_trial))
    return nullptr;
  is_borrowed_ = true;
  return &helper_->slot(0);
}

void Assistance::CountChunk(bool has_failed) {
  const std::lock_guard lock(mutex_);
  ++(has_failed ? counters_.failed_chunks : counters_.chunks);
}

void Assistance::GiveBack(const std::optional<JobFailure>& fault) {
  {
    const std::lock_guard lock(mutex_);
    is_borrowed_ = false;
    fault_ = fault;
    given_back_.notify_all();
  }
  if (fault) on_fault_();
}

void Assistance::ExplainAbsence(std::string reason) {
  const std::lock_guard lock(mutex_);
  counters_.reason = std::move(reason);
}

AssistCounters Assistance::counters() const {
  const std::lock_guard lock(mutex_);
  AssistCounters counters = counters_;
  if (helper_ == nullptr || !is_proven_ || fault_) return counters;
  counters.reason = finding_;
  if (chosen_) counters.percent = AssistOf(*chosen_).percent();
  return counters;
}

}  // namespace berth
