#include "runtime/prefix_hints.h"

#include <algorithm>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/types/span.h"

namespace berth {

PrefixHints::Chain PrefixHints::ChainOf(const Request& request, size_t page_length) {
  const auto* work = std::get_if<SequenceWork>(&request.work);
  Chain chain;
  for (size_t end = page_length; work != nullptr && end < work->prompt.size(); end += page_length) {
    const auto page = absl::MakeConstSpan(work->prompt).subspan(end - page_length, page_length);
    chain.push_back(absl::HashOf(chain.empty() ? absl::HashOf(work->owner) : chain.back(), page));
  }
  return chain;
}

void PrefixHints::Add(const Chain& chain) {
  if (newer_.size() >= pages_) older_ = std::exchange(newer_, {});
  newer_.insert(chain.begin(), chain.end());
}

size_t PrefixHints::PagesOf(const Chain& chain) const {
  const auto is_known = [&](uint64_t hash) {
    return newer_.contains(hash) || older_.contains(hash);
  };
  return std::ranges::find_if_not(chain, is_known) - chain.begin();
}

void PrefixHints::Clear() {
  newer_.clear();
  older_.clear();
}

}  // namespace berth
