#include "server/access/access_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <utility>

#include "absl/time/time.h"
#include "base/status.h"
#include "base/utf8.h"
#include "text/json_value.h"

namespace berth {
namespace {

JsonValue Text(std::string_view text) { return {Printable(text)}; }
JsonValue Count(uint32_t count) { return {int64_t{count}}; }
JsonValue Seconds(Duration time) { return {std::round(ToSeconds(time) * 1e6) / 1e6}; }

}  // namespace

std::string FormatTime(std::chrono::system_clock::time_point time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromChrono(time), absl::UTCTimeZone());
}

absl::StatusOr<std::unique_ptr<AccessLog>> AccessLog::Open(std::filesystem::path path) {
  std::unique_ptr<AccessLog> log(new AccessLog(std::move(path)));
  BERTH_RETURN_IF_ERROR(log->Reopen());
  return log;
}

AccessLog::~AccessLog() {
  {
    const MutexLock lock(mutex_);
    is_stopping_ = true;
    changed_.NotifyOne();
  }
  thread_.join();
}

absl::Status AccessLog::Reopen() {
  Descriptor file(open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600));
  if (file.get() < 0)
    return absl::ErrnoToStatus(errno, "cannot open the access log " + Quoted(path_.native()));
  const MutexLock lock(mutex_);
  file_ = std::make_shared<const Descriptor>(std::move(file));
  return absl::OkStatus();
}

void AccessLog::Add(const FinishedCall& call) {
  AddLine(
      JsonValue{JsonValue::Object{{"type", Text("call")},
                                  {"time", Text(FormatTime(call.arrived))},
                                  {"id", Text(call.id)},
                                  {"protocol", Text(call.protocol)},
                                  {"method", Text(call.method)},
                                  {"peer", Text(call.peer)},
                                  {"caller", Text(call.caller)},
                                  {"status", Text(absl::StatusCodeToString(call.status.code()))},
                                  {"seconds", Seconds(call.elapsed)}}}
          .Dump());
}

void AccessLog::Add(const RequestHistory& request) {
  using enum RequestHistory::Stage;
  AddLine(JsonValue{
      JsonValue::Object{{"type", Text("request")},
                        {"time", Text(FormatTime(request.arrived))},
                        {"id", Text(request.id)},
                        {"model", Text(request.model)},
                        {"owner", Text(request.owner)},
                        {"status", Text(absl::StatusCodeToString(request.outcome.value()))},
                        {"seconds", Seconds(request.elapsed)},
                        {"queued_seconds", Seconds(request.time_in(kQueued))},
                        {"running_seconds", Seconds(request.time_in(kRunning))},
                        {"preempted_seconds", Seconds(request.time_in(kPreempted))},
                        {"recovering_seconds", Seconds(request.time_in(kRecovering))},
                        {"held_seconds", Seconds(request.time_in(kHeld))},
                        {"first_token_seconds", Seconds(request.first_token.value_or(Duration()))},
                        {"new_tokens", Count(request.new_tokens)},
                        {"preemptions", Count(request.preemptions)},
                        {"replays", Count(request.replays)},
                        {"failed_jobs", Count(request.failed_jobs)}}}
              .Dump());
}

void AccessLog::AddLine(const std::string& line) {
  const MutexLock lock(mutex_);
  if (pending_.size() >= kMaxPendingBytes) {
    ++dropped_lines_;
    return;
  }
  absl::StrAppend(&pending_, line, "\n");
  changed_.NotifyOne();
}

void AccessLog::Run() {
  while (true) {
    std::string lines;
    std::shared_ptr<const Descriptor> file;
    {
      const MutexLock lock(mutex_);
      while (pending_.empty() && !is_stopping_) changed_.Wait(mutex_);
      if (pending_.empty()) return;
      lines.swap(pending_);
      file = file_;
    }
    std::string_view rest = lines;
    while (!rest.empty()) {
      const ssize_t count = write(file->get(), rest.data(), rest.size());
      if (count < 0 && errno != EINTR) break;
      rest.remove_prefix(std::max<ssize_t>(count, 0));
    }
    dropped_lines_ += std::ranges::count(rest, '\n');
  }
}

}  // namespace berth
