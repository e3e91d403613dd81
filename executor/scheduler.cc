#include "executor/scheduler.h"

#include "base/status.h"

namespace berth {

absl::Status StruckOut(const absl::Status& blame) {
  return Error(absl::StatusCode::kInternal, "the request failed ", kMaxStrikes,
               " times in a row, and may itself be the cause: ", blame.message());
}

}  // namespace berth
