#include "executor/request_trace.h"

#include <algorithm>
#include <utility>

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;
using Stage = RequestHistory::Stage;

}  // namespace

void Downtime::Begin(Time since) {
  const MutexLock lock(mutex_);
  if (!since_) since_ = since;
}

void Downtime::End(Time now) {
  const MutexLock lock(mutex_);
  ended_ += now - std::exchange(since_, std::nullopt).value_or(now);
}

Duration Downtime::Total(Time now) const {
  const MutexLock lock(mutex_);
  return ended_ + (now - since_.value_or(now));
}

RequestTrace::RequestTrace(RequestHistory start, Listener on_end)
    : serial_(start.serial), on_end_(std::move(on_end)), history_(std::move(start)) {}

void RequestTrace::Assign(std::string model, std::string owner) {
  const MutexLock lock(mutex_);
  history_.model = std::move(model);
  history_.owner = std::move(owner);
  history_.has_model = true;
}

void RequestTrace::Watch(std::shared_ptr<const Downtime> downtime, bool is_checked) {
  const MutexLock lock(mutex_);
  CloseStage();
  downtime_ = std::move(downtime);
  downtime_at_entry_ = downtime_->Total(entered_);
  history_.was_checked = is_checked;
}

Duration RequestTrace::AddStageTime(RequestHistory& history, Time now) const {
  const Duration spent = now - entered_;
  const Duration downtime = downtime_ != nullptr ? downtime_->Total(now) : Duration();
  // A downtime that was noticed late may have begun before the stage did.
  const Duration down = std::clamp(downtime - downtime_at_entry_, Duration(), spent);
  history.stage_times[static_cast<size_t>(Stage::kRecovering)] += down;
  history.stage_times[static_cast<size_t>(history.stage)] += spent - down;
  history.elapsed += spent;
  return downtime;
}

void RequestTrace::CloseStage() {
  const Time now = Clock::now();
  downtime_at_entry_ = AddStageTime(history_, now);
  entered_ = now;
}

void RequestTrace::Enter(Stage stage) {
  const MutexLock lock(mutex_);
  if (history_.outcome) return;
  CloseStage();
  history_.stage = stage;
  if (stage == Stage::kPreempted) ++history_.preemptions;
  if (stage == Stage::kRecovering) ++history_.replays;
}

void RequestTrace::CountFailedJob() {
  const MutexLock lock(mutex_);
  ++history_.failed_jobs;
}

void RequestTrace::NoteOutput(bool is_token) {
  const MutexLock lock(mutex_);
  const Time now = Clock::now();
  const std::optional<Time> previous = std::exchange(history_.last_output, now);
  if (!is_token) return;
  ++history_.new_tokens;
  if (previous) {
    history_.token_gaps.Add(now - *previous);
  } else {
    history_.first_token = now - arrived_;
  }
}

void RequestTrace::End(absl::StatusCode outcome) {
  {
    const MutexLock lock(mutex_);
    if (history_.outcome) return;
    CloseStage();
    history_.outcome = outcome;
    downtime_.reset();
  }
  if (on_end_) on_end_(history());
}

bool RequestTrace::SuspectOutputSince(Time since) {
  const MutexLock lock(mutex_);
  if (history_.was_checked || history_.last_output < since) return false;
  return !std::exchange(history_.is_suspect, true);
}

RequestHistory RequestTrace::history() const {
  const MutexLock lock(mutex_);
  RequestHistory history = history_;
  if (!history.outcome) AddStageTime(history, Clock::now());
  return history;
}

}  // namespace berth
