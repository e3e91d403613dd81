#include "executor/chip_turns.h"

#include <algorithm>
#include <utility>

namespace berth {

void ChipTurns::SetWeight(const std::string& group, uint32_t weight) {
  const std::lock_guard lock(mutex_);
  weights_.erase(group);
  if (weight > 1) weights_[group] = weight;
}

ChipTurns::Client::Client(ChipTurns& turns, std::vector<std::string> chips, std::string group)
    : turns_(turns), chips_(std::move(chips)), group_(std::move(group)) {
  const std::lock_guard lock(turns_.mutex_);
  for (Client* other : turns_.clients_) {
    if (std::ranges::find_first_of(chips_, other->chips_) == chips_.end()) continue;
    neighbours_.push_back(other);
    other->neighbours_.push_back(this);
  }
  turns_.clients_.push_back(this);
}

ChipTurns::Client::~Client() {
  const std::lock_guard lock(turns_.mutex_);
  for (Client* neighbour : neighbours_) std::erase(neighbour->neighbours_, this);
  std::erase(turns_.clients_, this);
  turns_.changed_.notify_all();
}

bool ChipTurns::Client::AwaitTurn(Time now, Duration patience) {
  std::unique_lock lock(turns_.mutex_);
  if (!std::exchange(busy_, true)) {
    charged_until_ = now;
    if (const Duration* least = LeastUsed()) used_ = std::max(used_, *least);
  }
  const auto is_due = [&] {
    const Duration* least = LeastUsed();
    if (least == nullptr) return true;
    // It owes for its last job at most, and not for time when it had the chip to itself.
    used_ = std::min(used_, *least + kLead + last_charge_);
    return used_ <= *least + kLead;
  };
  return patience > Duration() ? turns_.changed_.wait_for(lock, patience, is_due) : is_due();
}

bool ChipTurns::Client::HasBusyNeighbour() const {
  const std::lock_guard lock(turns_.mutex_);
  return LeastUsed() != nullptr;
}

// A chip computes in order, so a job has had it since the last one ended.
void ChipTurns::Client::Charge(Time completed) {
  const std::lock_guard lock(turns_.mutex_);
  Time start = charged_until_;
  int busy_in_group = 1;
  for (const Client* neighbour : neighbours_) {
    start = std::max(start, neighbour->last_completed_);
    if (neighbour->busy_ && neighbour->group_ == group_) ++busy_in_group;
  }
  last_charge_ = std::max(completed - start, Duration()) * busy_in_group;
  if (const auto weight = turns_.weights_.find(group_); weight != turns_.weights_.end())
    last_charge_ /= weight->second;
  used_ += last_charge_;
  charged_until_ = last_completed_ = completed;
  if (LeastUsed() != nullptr) turns_.changed_.notify_all();
}

void ChipTurns::Client::Rest() {
  const std::lock_guard lock(turns_.mutex_);
  if (std::exchange(busy_, false) && LeastUsed() != nullptr) turns_.changed_.notify_all();
}

const Duration* ChipTurns::Client::LeastUsed() const {
  const Duration* least = nullptr;
  for (const Client* neighbour : neighbours_) {
    if (neighbour->busy_ && (least == nullptr || neighbour->used_ < *least))
      least = &neighbour->used_;
  }
  return least;
}

}  // namespace berth
