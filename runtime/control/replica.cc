#include "runtime/control/replica.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"

namespace berth::control {

using enum Replica::State;

bool Replica::IsIn(std::initializer_list<State> states) const {
  return std::ranges::find(states, state_) != states.end();
}

void Replica::Move(std::initializer_list<State> from, State to) {
  CHECK(IsIn(from)) << "a replica cannot go from state " << static_cast<int>(state_) << " to "
                    << static_cast<int>(to);
  state_ = to;
}

void Replica::BeginLoad() {
  CHECK(!is_abandoned_);
  Move({kReserved}, kLoading);
}

void Replica::BeginGolden() {
  CHECK(!is_abandoned_);
  Move({kLoaded}, kWarming);
}

void Replica::BeginWitness(std::unique_ptr<Ledger::Reservation> room) {
  Move({kReserved, kLoaded}, kWitnessing);
  if (room != nullptr) witness_room_ = std::move(room);
  CHECK(witness_room_ != nullptr);
}

void Replica::BeginDetach() {
  Move({kServing}, kDetaching);
  has_fault_ = false;
}

void Replica::BeginRelease() {
  CHECK(is_abandoned_);
  Move({kReserved, kLoaded, kWarm}, kReleasing);
  has_weights_ = false;
}

void Replica::LoadSucceeded() {
  Move({kLoading}, kLoaded);
  has_weights_ = true;
  witness_room_.reset();
  reset_chips_.clear();
}

void Replica::GoldenPassed() {
  Move({kWarming}, kWarm);
  witness_room_.reset();
  reset_chips_.clear();
}

void Replica::Attach() {
  CHECK(has_weights_ && !is_abandoned_);
  Move({kWarm}, kServing);
  is_restoring_ = false;
}

void Replica::Settle(bool job_may_be_running) {
  // A job that one of these left behind is newer than any reset so far.
  if (!job_may_be_running || IsIn({kWarming, kWitnessing, kDetaching})) reset_chips_.clear();
  Move({kLoading, kWarming, kWitnessing, kDetaching, kReleasing}, job_may_be_running ? kQuarantined
                                                                  : has_weights_     ? kLoaded
                                                                                     : kReserved);
  if (!job_may_be_running) witness_room_.reset();
}

void Replica::NoteFault() {
  CHECK(state_ == kServing);
  has_fault_ = true;
}

void Replica::LoseWeights() {
  CHECK(state_ != kServing);
  has_weights_ = false;
  if (IsIn({kLoaded, kWarm})) state_ = kReserved;
}

void Replica::NoteReset(const Chips& reach) {
  Move({kReserved, kLoaded, kWarm, kQuarantined}, has_weights_ ? kLoaded : kReserved);
  is_restoring_ = true;
  // A witness could no longer tell whose fault those numbers were. The next golden decides afresh.
  if (dispute_ == Dispute::kWrongNumbers) dispute_ = Dispute::kNone;
  for (const ChipIndex chip : reach) {
    if (std::ranges::count(reset_chips_, chip) == 0) reset_chips_.push_back(chip);
  }
}

void Replica::Abandon(bool leaves_quota) {
  is_abandoned_ = true;
  if (leaves_quota) memory_->LeaveQuota();
}

}  // namespace berth::control
