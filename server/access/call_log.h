// What the server keeps of the calls of all its protocols.

#ifndef BERTH_SERVER_ACCESS_CALL_LOG_H_
#define BERTH_SERVER_ACCESS_CALL_LOG_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "base/mutex.h"
#include "runtime/control/states.h"
#include "server/access/access_log.h"
#include "server/access/credentials.h"

namespace berth {

// Counts calls by their status, and passes them on to the access log. Anyone can cause refusals, so
// those are logged at a bounded rate. Thread-safe.
class CallLog {
 public:
  // An event stands for all refusals since the last one.
  static constexpr auto kRefusalEventInterval = std::chrono::seconds(10);
  static constexpr int kRefusalLinesPerSecond = 10;

  // By protocol and status.
  using Counts = std::map<std::pair<std::string_view, absl::StatusCode>, uint64_t>;

  // `access_log` may be null, and must outlive it.
  CallLog(std::function<void(Event)> publish, AccessLog* access_log)
      : publish_(std::move(publish)), access_log_(access_log) {}

  void Add(const FinishedCall& call, Time now);

  Counts counts() const;
  uint64_t dropped_lines() const {
    return access_log_ != nullptr ? access_log_->dropped_lines() : 0;
  }

 private:
  const std::function<void(Event)> publish_;
  AccessLog* const access_log_;
  mutable Mutex mutex_;
  Counts counts_ ABSL_GUARDED_BY(mutex_);
  uint64_t untold_refusals_ ABSL_GUARDED_BY(mutex_) = 0;
  Time next_event_ ABSL_GUARDED_BY(mutex_);
  Time second_ends_ ABSL_GUARDED_BY(mutex_);
  int lines_this_second_ ABSL_GUARDED_BY(mutex_) = 0;
};

// A call that is under way. Destroying it adds the call to the log. Not thread-safe.
class OpenCall {
 public:
  // `log` and `protocol` must outlive it.
  OpenCall(CallLog& log, std::string_view protocol, std::string_view method,
           const Evidence& evidence);
  OpenCall(const OpenCall&) = delete;
  ~OpenCall();

  void set_caller(const Caller& caller) { call_.caller = caller.name; }
  void set_status(absl::Status status) { call_.status = std::move(status); }

 private:
  CallLog& log_;
  const Time began_ = std::chrono::steady_clock::now();
  FinishedCall call_;
};

}  // namespace berth

#endif  // BERTH_SERVER_ACCESS_CALL_LOG_H_
