#ifndef BERTH_EXECUTOR_PAGE_POOL_H_
#define BERTH_EXECUTOR_PAGE_POOL_H_

#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <unordered_map>
#include <vector>

#include "executor/prefix_index.h"

namespace berth {

// The pages of one state group. A page is in use by one or more sequences, or free, or cached:
// unused, but still holding the state of a prefix, after which it is named. Once none is free, the
// longest cached is taken. Only Name() allocates. Not thread-safe.
class PagePool {
 public:
  using Prefix = PrefixIndex::Prefix;

  // `count` does not include the golden's pages. `on_forget` hears of each name that ends.
  explicit PagePool(size_t count, std::function<void(Prefix)> on_forget = [](Prefix) {});
  PagePool(const PagePool&) = delete;

  size_t available() const { return free_.size() + cached_.size(); }
  size_t cached() const { return cached_.size(); }
  size_t in_use() const { return count_ - available(); }
  bool IsInUse(int32_t page) const { return pages_[page].users > 0; }

  // One must be available.
  int32_t Take();
  // Adds a user to a page that is named.
  void Share(int32_t page);
  void Release(int32_t page);

  // Names a page that is in use and has no name. Any other page loses that name.
  void Name(int32_t page, Prefix prefix);
  std::optional<int32_t> Find(Prefix prefix) const;
  // If the page of that name is cached, it becomes the next to be taken.
  void Demote(Prefix prefix);
  // The page of that name, if there is one, loses it.
  void Forget(Prefix prefix);
  // No page may be in use.
  void ForgetAll();

 private:
  struct Page {
    uint32_t users = 0;
    Prefix name = PrefixIndex::kEmpty;
    std::list<int32_t>::iterator place;  // In cached_ or others_.
  };

  void Unname(int32_t page);

  const size_t count_;
  const std::function<void(Prefix)> on_forget_;
  std::vector<Page> pages_;
  std::vector<int32_t> free_;  // The last is taken first, as it is likeliest to be warm.
  std::list<int32_t> cached_;
  std::list<int32_t> others_;  // Keeps the nodes that cached_ does not have.
  std::unordered_map<Prefix, int32_t> named_;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_PAGE_POOL_H_
