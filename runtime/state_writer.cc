#include "runtime/state_writer.h"

#include <utility>

#include "base/byte_size.h"
#include "runtime/state_conversions.h"

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;

// Events are written at least this often. After a quiet interval, the journal is folded into the
// snapshot, so that state.json is nearly always the whole state.
constexpr auto kInterval = std::chrono::milliseconds(500);
constexpr auto kCountersInterval = std::chrono::minutes(1);
constexpr uint64_t kLongestJournal = 16 * kMiB;

}  // namespace

StateWriter::StateWriter(std::optional<StateFolder> folder, state::State state, EventLog& events,
                         Observe observe)
    : has_folder_(folder.has_value()),
      events_(events),
      observe_(std::move(observe)),
      folder_(std::move(folder)),
      state_(std::move(state)) {
  if (has_folder_) thread_ = std::thread(&StateWriter::Run, this);
}

StateWriter::~StateWriter() {
  if (!has_folder_) return;
  {
    const MutexLock lock(mutex_);
    is_stopping_ = true;
    changed_.NotifyAll();
  }
  thread_.join();
  Compact();
}

absl::Status StateWriter::Save(state::Change change) {
  if (!has_folder_) return absl::OkStatus();
  const MutexLock lock(disk_);
  return Write(std::move(change), /*compacts=*/false);
}

void StateWriter::Flush(std::chrono::milliseconds patience) {
  if (!has_folder_) return;
  const auto deadline = Clock::now() + patience;
  const MutexLock lock(mutex_);
  const uint64_t flush = ++flushes_asked_;
  changed_.NotifyAll();
  while (patience.count() > 0 && flushes_done_ < flush && changed_.WaitUntil(mutex_, deadline)) {
  }
}

void StateWriter::Compact() {
  if (!has_folder_) return;
  const MutexLock lock(disk_);
  counters_due_ = {};
  WriteOrWarn(/*compacts=*/true);
}

void StateWriter::Run() {
  while (true) {
    uint64_t flush = 0;
    {
      const auto due = Clock::now() + kInterval;
      const MutexLock lock(mutex_);
      while (!is_stopping_ && flushes_done_ == flushes_asked_ && changed_.WaitUntil(mutex_, due)) {
      }
      if (is_stopping_) return;
      flush = flushes_asked_;
    }
    {
      const MutexLock lock(disk_);
      const uint64_t journal = folder_->journal_bytes();
      WriteOrWarn(journal > kLongestJournal ||
                  (journal > 0 && Clock::now() - last_write_ >= 2 * kInterval));
    }
    const MutexLock lock(mutex_);
    flushes_done_ = flush;
    changed_.NotifyAll();
  }
}

void StateWriter::WriteOrWarn(bool compacts) {
  const absl::Status status = Write({}, compacts);
  if (!status.ok() && !is_failing_) {
    events_.Publish({.kind = "state_not_saved",
                     .subject = "server",
                     .message = std::string(status.message()),
                     .is_warning = true});
  }
  is_failing_ = !status.ok();
}

absl::Status StateWriter::Write(state::Change change, bool compacts) {
  const bool with_counters = Clock::now() >= counters_due_;
  if (with_counters) counters_due_ = Clock::now() + kCountersInterval;
  state::Observations observed = observe_(with_counters);
  if (std::exchange(last_generation_, observed.last_generation()) == last_generation_)
    observed.clear_last_generation();
  for (const Event& event : events_.After(last_event_)) {
    *observed.add_events() = ToStored(event);
    last_event_ = event.sequence;
  }
  if (change.ByteSizeLong() + observed.ByteSizeLong() == 0 && !compacts && !needs_snapshot_)
    return absl::OkStatus();
  *change.mutable_observed() = std::move(observed);
  change.set_sequence(state_.last_change() + 1);
  last_write_ = Clock::now();

  absl::Status status;
  if (compacts || needs_snapshot_) {
    StoredState next = state_;
    next.Apply(change);
    google::protobuf::RepeatedPtrField<state::Event> kept;
    for (const Event& event : events_.After(0)) *kept.Add() = ToStored(event);
    next.ReplaceEvents(std::move(kept));
    status = folder_->WriteSnapshot(next.ToProto());
    if (status.ok()) state_ = std::move(next);
  } else {
    status = folder_->Append(change);
    if (status.ok()) state_.Apply(change);
  }
  needs_snapshot_ = !status.ok();
  if (status.ok()) return status;
  // The caller's part is refused. The observations are facts, and go into the next snapshot.
  state::Change facts;
  *facts.mutable_observed() = change.observed();
  facts.mutable_observed()->clear_events();
  state_.Apply(facts);
  return status;
}

}  // namespace berth
