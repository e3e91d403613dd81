#include "executor/page_pool.h"

#include <numeric>
#include <utility>

#include "absl/log/check.h"
#include "calbin/state_groups.h"

namespace berth {

PagePool::PagePool(size_t count, std::function<void(Prefix)> on_forget)
    : count_(count), on_forget_(std::move(on_forget)), pages_(count + kGoldenPages), free_(count) {
  std::iota(free_.rbegin(), free_.rend(), kGoldenPages);
  for (const int32_t page : free_) pages_[page].place = others_.insert(others_.end(), page);
}

int32_t PagePool::Take() {
  CHECK_GT(available(), 0U);
  if (free_.empty()) Forget(pages_[cached_.front()].name);
  const int32_t page = free_.back();
  free_.pop_back();
  pages_[page].users = 1;
  return page;
}

void PagePool::Share(int32_t page) {
  if (pages_[page].users++ == 0) others_.splice(others_.end(), cached_, pages_[page].place);
}

void PagePool::Release(int32_t page) {
  if (--pages_[page].users > 0) return;
  if (pages_[page].name != PrefixIndex::kEmpty) {
    cached_.splice(cached_.end(), others_, pages_[page].place);
  } else {
    free_.push_back(page);
  }
}

void PagePool::Name(int32_t page, Prefix prefix) {
  const auto [entry, is_new] = named_.try_emplace(prefix, page);
  if (!is_new) Unname(std::exchange(entry->second, page));
  pages_[page].name = prefix;
}

std::optional<int32_t> PagePool::Find(Prefix prefix) const {
  const auto found = named_.find(prefix);
  if (found == named_.end()) return std::nullopt;
  return found->second;
}

void PagePool::Demote(Prefix prefix) {
  if (const std::optional page = Find(prefix); page && !IsInUse(*page))
    cached_.splice(cached_.begin(), cached_, pages_[*page].place);
}

void PagePool::Forget(Prefix prefix) {
  const std::optional page = Find(prefix);
  if (!page) return;
  named_.erase(prefix);
  Unname(*page);
  on_forget_(prefix);
}

void PagePool::ForgetAll() {
  CHECK_EQ(in_use(), 0U);
  while (!cached_.empty()) Forget(pages_[cached_.front()].name);
}

void PagePool::Unname(int32_t page) {
  pages_[page].name = PrefixIndex::kEmpty;
  if (IsInUse(page)) return;
  others_.splice(others_.end(), cached_, pages_[page].place);
  free_.push_back(page);
}

}  // namespace berth
