#include "runtime/request_log.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/utf8.h"
#include "runtime/request_id.h"

namespace berth {

std::shared_ptr<RequestTrace> RequestLog::Begin(std::string_view id, std::string_view model,
                                                const Scope& scope) {
  constexpr size_t kLongestName = 256;
  RequestHistory start = {.id = RequestIdFrom(id),
                          .model = Printable(model.substr(0, kLongestName)),
                          .owner = scope.value_or(""),
                          .arrived = std::chrono::system_clock::now()};
  const MutexLock lock(mutex_);
  // The serials wrap around, and a quiet owner's may be that old.
  while (entries_.contains(++last_serial_)) {
  }
  start.serial = last_serial_;
  Entry& entry = entries_[start.serial] = {.id = start.id};
  return entry.trace = std::make_shared<RequestTrace>(
             std::move(start), [this](const RequestHistory& history) { End(history); });
}

void RequestLog::End(const RequestHistory& history) {
  if (listener_) listener_(history);
  const MutexLock lock(mutex_);
  if (history.has_model) {
    RequestStatistics& statistics = statistics_[history.model];
    ++statistics.outcomes[history.outcome.value()];
    if (history.first_token) statistics.first_token.Add(*history.first_token);
    statistics.token_gaps.Merge(history.token_gaps);
    if (history.outcome == absl::StatusCode::kOk) statistics.latency.Add(history.elapsed);
  }
  finished_[history.owner].push_back(history.serial);
  if (++finished_count_ <= kCapacity) return;
  const auto busiest =
      std::ranges::max_element(finished_, {}, [](const auto& own) { return own.second.size(); });
  entries_.erase(busiest->second.front());
  busiest->second.pop_front();
  --finished_count_;
  if (busiest->second.empty()) finished_.erase(busiest);
}

std::vector<std::shared_ptr<RequestTrace>> RequestLog::Traces() const {
  const MutexLock lock(mutex_);
  std::vector<std::shared_ptr<RequestTrace>> traces;
  for (const auto& [serial, entry] : entries_) traces.push_back(entry.trace);
  return traces;
}

std::vector<RequestHistory> RequestLog::Histories() const {
  std::vector<RequestHistory> histories;
  for (const auto& trace : Traces()) histories.push_back(trace->history());
  std::ranges::stable_sort(histories, {}, &RequestHistory::arrived);
  return histories;
}

std::vector<std::string> RequestLog::IdsOf(std::span<const uint32_t> serials) const {
  std::vector<std::string> ids;
  const MutexLock lock(mutex_);
  for (const uint32_t serial : serials) {
    const auto found = entries_.find(serial);
    if (found != entries_.end() && std::ranges::count(ids, found->second.id) == 0)
      ids.push_back(found->second.id);
  }
  return ids;
}

std::vector<std::string> RequestLog::Suspect(const std::string& model, Time since) {
  std::vector<std::string> ids;
  std::set<std::string> seen;
  uint64_t count = 0;
  for (const auto& trace : Traces()) {
    RequestHistory history = trace->history();
    if (history.model != model || !trace->SuspectOutputSince(since)) continue;
    ++count;
    if (seen.insert(history.id).second) ids.push_back(std::move(history.id));
  }
  const MutexLock lock(mutex_);
  statistics_[model].suspects += count;
  return ids;
}

RequestStatistics RequestLog::StatisticsOf(const std::string& model) const {
  const MutexLock lock(mutex_);
  const auto found = statistics_.find(model);
  return found != statistics_.end() ? found->second : RequestStatistics();
}

void RequestLog::ForgetStatistics(const std::string& model) {
  const MutexLock lock(mutex_);
  statistics_.erase(model);
}

}  // namespace berth
