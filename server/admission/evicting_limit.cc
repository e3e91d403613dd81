#include "server/admission/evicting_limit.h"

#include <algorithm>
#include <utility>

namespace berth {

EvictingLimit::Entry::Entry(EvictingLimit& limit, std::string host, std::function<void()> evict)
    : limit_(limit), host_(std::move(host)) {
  const MutexLock lock(limit.mutex_);
  id_ = limit.next_id_++;
  limit.hosts_[host_].emplace(id_, std::move(evict));
  ++limit.size_;
  limit.EvictExcess();
}

EvictingLimit::Entry::~Entry() {
  const MutexLock lock(limit_.mutex_);
  limit_.Remove(host_, id_);
}

void EvictingLimit::Close() {
  const MutexLock lock(mutex_);
  capacity_ = 0;
  EvictExcess();
}

void EvictingLimit::Remove(const std::string& host, uint64_t id) {
  const auto found = hosts_.find(host);
  if (found == hosts_.end()) return;
  size_ -= found->second.erase(id);
  if (found->second.empty()) hosts_.erase(found);
}

void EvictingLimit::EvictExcess() {
  while (size_ > capacity_) {
    const auto& [host, entries] = *std::ranges::max_element(hosts_, {}, [](const auto& one) {
      return std::pair(one.second.size(), UINT64_MAX - one.second.begin()->first);
    });
    entries.begin()->second();
    Remove(host, entries.begin()->first);
  }
}

}  // namespace berth
