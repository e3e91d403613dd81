#include "executor/ticket.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace berth {

Rank Ticket::RankBy(const Patience& patience, uint64_t turn) const {
  return {
      std::clamp(urgency.deadline, ready, ready + patience[static_cast<size_t>(urgency.priority)]),
      turn};
}

bool Ticket::EndIfStale(Time now) const {
  if (answer->cancelled()) {
    answer->Fail(absl::CancelledError("the request was cancelled"));
  } else if (now >= urgency.deadline) {
    answer->Fail(absl::DeadlineExceededError("the request did not end before its deadline"));
  } else if (now >= start_by) {
    answer->Fail(absl::ResourceExhaustedError(
        "the model had no room to start the request within the queue timeout. Try again later, "
        "or load the model with more --kv-tokens."));
  } else {
    return false;
  }
  return true;
}

void Ticket::Enter(RequestHistory::Stage next) {
  if (std::exchange(stage, next) != next) answer->trace().Enter(next);
}

bool Ticket::Strike(const absl::Status& blame) {
  answer->trace().CountFailedJob();
  if (blame.ok() || ++strikes < kMaxStrikes) return false;
  answer->Fail(Error(absl::StatusCode::kInternal, "the request failed ", kMaxStrikes,
                     " times in a row, and may itself be the cause: ", blame.message()));
  return true;
}

}  // namespace berth
