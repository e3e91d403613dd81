#ifndef BERTH_EXECUTOR_TICKET_H_
#define BERTH_EXECUTOR_TICKET_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "executor/answer.h"
#include "executor/urgency.h"

namespace berth {

// How many jobs in a row may fail under a request before it is taken for the cause.
inline constexpr int kMaxStrikes = 5;

// What a scheduler keeps of any request, whatever its work.
struct Ticket {
  // Its place among those that have waited since `ready`.
  Rank RankBy(const Patience& patience, uint64_t turn) const;

  // These two return whether they have ended the request.
  // Ends it if it is cancelled, past its deadline, or has not started by `start_by`.
  bool EndIfStale(Time now) const;
  // Takes note of a failed job, which counts against it unless `blame` is OK.
  bool Strike(const absl::Status& blame);

  // Tells its trace, unless it is in that stage already.
  void Enter(RequestHistory::Stage next);

  // Such a request runs alone, so that it takes no other down with it.
  bool is_suspect() const { return strikes > 1; }

  std::shared_ptr<Answer> answer;
  Urgency urgency;
  Time ready;
  Time start_by = Time::max();  // Set back to this once it has started.
  int strikes = 0;
  RequestHistory::Stage stage = RequestHistory::Stage::kQueued;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_TICKET_H_
