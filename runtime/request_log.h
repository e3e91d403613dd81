#ifndef BERTH_RUNTIME_REQUEST_LOG_H_
#define BERTH_RUNTIME_REQUEST_LOG_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/mutex.h"
#include "executor/request_trace.h"
#include "runtime/reports.h"

namespace berth {

// The histories of the node's unfinished requests and of its latest finished ones, and each model's
// statistics. It must outlive the requests. Thread-safe.
class RequestLog {
 public:
  // Of finished requests. The owner who has the most gives up its oldest, so no owner can push out
  // the history of a quieter one.
  static constexpr size_t kCapacity = 8192;

  // `listener` may be null. It is called as RequestTrace describes.
  explicit RequestLog(RequestTrace::Listener listener) : listener_(std::move(listener)) {}

  // The trace must be ended. An `id` that fails IsRequestId() is replaced with a new one.
  std::shared_ptr<RequestTrace> Begin(std::string_view id, std::string_view model,
                                      const Scope& scope);

  // In the order of their arrival.
  std::vector<RequestHistory> Histories() const;
  // The ids of those that are still known.
  std::vector<std::string> IdsOf(std::span<const uint32_t> serials) const;
  // Marks the model's requests as RequestTrace::SuspectOutputSince() does, and returns their ids.
  std::vector<std::string> Suspect(const std::string& model, Time since);

  RequestStatistics StatisticsOf(const std::string& model) const;
  void ForgetStatistics(const std::string& model);

 private:
  struct Entry {
    std::string id;
    std::shared_ptr<RequestTrace> trace;
  };

  void End(const RequestHistory& history);
  std::vector<std::shared_ptr<RequestTrace>> Traces() const;

  const RequestTrace::Listener listener_;
  mutable Mutex mutex_;
  uint32_t last_serial_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<uint32_t, Entry> entries_ ABSL_GUARDED_BY(mutex_);                     // By serial.
  std::map<std::string, std::deque<uint32_t>> finished_ ABSL_GUARDED_BY(mutex_);  // By owner.
  size_t finished_count_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<std::string, RequestStatistics> statistics_ ABSL_GUARDED_BY(mutex_);  // By model.
};

}  // namespace berth

#endif  // BERTH_RUNTIME_REQUEST_LOG_H_
