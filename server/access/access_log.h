#ifndef BERTH_SERVER_ACCESS_ACCESS_LOG_H_
#define BERTH_SERVER_ACCESS_ACCESS_LOG_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <thread>

#include "absl/status/statusor.h"
#include "base/descriptor.h"
#include "base/mutex.h"
#include "executor/request_trace.h"

namespace berth {

// One call of any protocol that has ended.
struct FinishedCall {
  std::string id;
  std::string_view protocol;  // "grpc" or "http".
  std::string method;
  std::string peer;
  std::string caller;  // The name of its credential, if it had one that was accepted.
  std::chrono::system_clock::time_point arrived;
  Duration elapsed{};
  absl::Status status;
};

// Appends a line of JSON to a file for each call and for each request to a model. A thread of its
// own does the writing, so a slow disk holds up nobody. Thread-safe.
class AccessLog {
 public:
  // Lines are dropped, and counted, while this much waits to be written.
  static constexpr size_t kMaxPendingBytes = 4 << 20;

  static absl::StatusOr<std::unique_ptr<AccessLog>> Open(std::filesystem::path path);
  // Writes what is pending.
  ~AccessLog();

  void Add(const FinishedCall& call);
  void Add(const RequestHistory& request);
  // For a log that has been rotated. On failure, it keeps the file that it has.
  absl::Status Reopen();

  uint64_t dropped_lines() const { return dropped_lines_; }

 private:
  explicit AccessLog(std::filesystem::path path) : path_(std::move(path)) {}
  void AddLine(const std::string& line);
  void Run();

  const std::filesystem::path path_;
  std::atomic<uint64_t> dropped_lines_ = 0;
  Mutex mutex_;
  CondVar changed_;
  std::shared_ptr<const Descriptor> file_ ABSL_GUARDED_BY(mutex_);
  std::string pending_ ABSL_GUARDED_BY(mutex_);
  bool is_stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_{&AccessLog::Run, this};
};

// RFC 3339, in UTC and to the millisecond.
std::string FormatTime(std::chrono::system_clock::time_point time);

}  // namespace berth

#endif  // BERTH_SERVER_ACCESS_ACCESS_LOG_H_
