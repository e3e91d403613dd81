#ifndef BERTH_EXECUTOR_PREFIX_INDEX_H_
#define BERTH_EXECUTOR_PREFIX_INDEX_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace berth {

// Finds the full KV page that holds given tokens after a given prefix. It compares the
// tokens themselves, so no collision can hand out another text's page. Not thread-safe.
class PrefixIndex {
 public:
  // Names a run of whole pages from a sequence's start. Never used twice.
  using Prefix = uint64_t;
  static constexpr Prefix kEmpty = 0;

  struct Key {
    std::string_view owner;
    Prefix before;
    std::span<const int32_t> tokens;  // Always one page of them.
  };
  struct Entry {
    int32_t page;
    Prefix through;  // The prefix that ends with this page.
  };

  // Pages are below `page_limit`.
  explicit PrefixIndex(size_t page_limit) : keys_(page_limit) {}

  std::optional<Entry> Find(const Key& key);
  // If another page has this key already, that one stays, and is returned.
  Entry Add(const Key& key, int32_t page);

  bool Holds(int32_t page) const { return keys_[page] != nullptr; }
  // The page must be held. Those that follow it can no longer be found.
  void Remove(int32_t page);

 private:
  const std::string& Spell(const Key& key);

  std::unordered_map<std::string, Entry> entries_;
  std::vector<const std::string*> keys_;  // By page. They point into entries_.
  Prefix last_prefix_ = kEmpty;
  std::string spelling_;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_PREFIX_INDEX_H_
