#include "server/access/call_log.h"

#include <optional>

#include "absl/strings/str_cat.h"

namespace berth {
namespace {

constexpr size_t kLongestText = 256;

Event RefusalEvent(const FinishedCall& call, uint64_t earlier) {
  return {.kind = "access_refused",
          .subject = "server",
          .message = absl::StrCat(
              call.method, " from ", call.peer,
              " was refused: ", call.status.message().substr(0, kLongestText),
              earlier > 0 ? absl::StrCat(". So were ", earlier, " more since the last such event")
                          : ""),
          .is_warning = true,
          .requests = {call.id}};
}

}  // namespace

void CallLog::Add(const FinishedCall& call, Time now) {
  bool is_logged = access_log_ != nullptr;
  std::optional<Event> event;
  {
    const MutexLock lock(mutex_);
    ++counts_[{call.protocol, call.status.code()}];
    if (absl::IsUnauthenticated(call.status) || absl::IsPermissionDenied(call.status)) {
      if (now >= second_ends_) {
        second_ends_ = now + std::chrono::seconds(1);
        lines_this_second_ = 0;
      }
      is_logged = is_logged && ++lines_this_second_ <= kRefusalLinesPerSecond;
      if (now >= next_event_) {
        next_event_ = now + kRefusalEventInterval;
        event = RefusalEvent(call, std::exchange(untold_refusals_, 0));
      } else {
        ++untold_refusals_;
      }
    }
  }
  if (is_logged) access_log_->Add(call);
  if (event) publish_(*std::move(event));
}

CallLog::Counts CallLog::counts() const {
  const MutexLock lock(mutex_);
  return counts_;
}

OpenCall::OpenCall(CallLog& log, std::string_view protocol, std::string_view method,
                   const Evidence& evidence)
    : log_(log),
      call_{.id = evidence.request_id,
            .protocol = protocol,
            .method = std::string(method.substr(0, kLongestText)),
            .peer = evidence.is_on_socket ? "the unix socket" : evidence.peer,
            .arrived = std::chrono::system_clock::now()} {}

OpenCall::~OpenCall() {
  const Time now = std::chrono::steady_clock::now();
  call_.elapsed = now - began_;
  log_.Add(call_, now);
}

}  // namespace berth
