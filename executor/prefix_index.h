#ifndef BERTH_EXECUTOR_PREFIX_INDEX_H_
#define BERTH_EXECUTOR_PREFIX_INDEX_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

namespace berth {

// Gives a name to each run of whole pages of tokens that starts a sequence. It compares the tokens
// themselves, so no collision can hand out another text's state. Not thread-safe.
class PrefixIndex {
 public:
  // Never used twice.
  using Prefix = uint64_t;
  static constexpr Prefix kEmpty = 0;

  struct Key {
    std::string_view owner;
    Prefix before;
    std::span<const int32_t> tokens;  // Always one page of them.
  };

  std::optional<Prefix> Find(const Key& key);
  // A key that is known keeps its name.
  Prefix Add(const Key& key);
  // It must be known. Those that follow it can no longer be found.
  void Remove(Prefix prefix);

 private:
  const std::string& Spell(const Key& key);

  std::unordered_map<std::string, Prefix> prefixes_;
  std::unordered_map<Prefix, const std::string*> keys_;  // They point into prefixes_.
  Prefix last_prefix_ = kEmpty;
  std::string spelling_;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_PREFIX_INDEX_H_
