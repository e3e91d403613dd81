#ifndef BERTH_SERVER_ADMISSION_EVICTING_LIMIT_H_
#define BERTH_SERVER_ADMISSION_EVICTING_LIMIT_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "base/mutex.h"

namespace berth {

// Bounds the connections or calls of peers that have shown no credential. Refusing the newest would
// let one peer fill the limit with idle ones and lock out everyone else. So a newcomer always gets
// in, and the oldest entry of the host that has the most is evicted. Thread-safe.
class EvictingLimit {
 public:
  // One connection or call, which counts until it is evicted or destroyed.
  class Entry {
   public:
    // `evict` must make its holder end soon. It is called at most once, on any thread, under the
    // limit's lock, and never after the destructor has returned. `limit` must outlive this.
    Entry(EvictingLimit& limit, std::string host, std::function<void()> evict);
    Entry(const Entry&) = delete;
    ~Entry();

   private:
    EvictingLimit& limit_;
    const std::string host_;
    uint64_t id_ = 0;
  };

  explicit EvictingLimit(size_t capacity) : capacity_(capacity) {}

  // Evicts all entries, and every later one as it comes.
  void Close();

 private:
  void Remove(const std::string& host, uint64_t id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EvictExcess() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  size_t capacity_ ABSL_GUARDED_BY(mutex_);
  size_t size_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t next_id_ ABSL_GUARDED_BY(mutex_) = 0;
  // By host, and then from the oldest. No host is empty.
  std::map<std::string, std::map<uint64_t, std::function<void()>>> hosts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace berth

#endif  // BERTH_SERVER_ADMISSION_EVICTING_LIMIT_H_
