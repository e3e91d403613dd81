#ifndef BERTH_RUNTIME_PREFIX_HINTS_H_
#define BERTH_RUNTIME_PREFIX_HINTS_H_

#include <cstddef>
#include <cstdint>
#include <unordered_set>
#include <vector>

#include "executor/scheduler.h"

namespace berth {

// The beginnings of the prompts that one replica was sent lately, and so probably has in its prefix
// cache. A wrong guess costs only a prefill. Not thread-safe.
class PrefixHints {
 public:
  // A hash for each whole page of the prompt, which stands for all tokens up to there.
  using Chain = std::vector<uint64_t>;
  static Chain ChainOf(const Request& request, size_t page_length);

  // It remembers between `pages` and twice as many.
  explicit PrefixHints(size_t pages) : pages_(pages) {}

  void Add(const Chain& chain);
  size_t PagesOf(const Chain& chain) const;
  void Clear();

 private:
  size_t pages_;
  std::unordered_set<uint64_t> newer_;
  std::unordered_set<uint64_t> older_;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_PREFIX_HINTS_H_
