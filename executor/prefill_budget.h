#ifndef BERTH_EXECUTOR_PREFILL_BUDGET_H_
#define BERTH_EXECUTOR_PREFILL_BUDGET_H_

#include <algorithm>
#include <cstddef>

namespace berth {

// Shares a model's jobs between prefill and decode. Between two tokens of a sequence,
// prompts get one chunk's worth of tokens, in a few jobs at most. They get the next
// once every decoding sequence has had a step.
class PrefillBudget {
 public:
  static constexpr size_t kMaxJobs = 4;

  explicit PrefillBudget(size_t chunk) : chunk_(chunk) {}

  // `decoders` is how many sequences have a token, or are about to get their first.
  bool TrySpend(size_t tokens, size_t decoders) {
    steps_owed_ = std::min(steps_owed_, decoders);
    if (steps_owed_ == 0) tokens_ = jobs_ = 0;
    if (tokens_ + tokens > chunk_ || jobs_ == kMaxJobs) return false;
    tokens_ += tokens;
    ++jobs_;
    steps_owed_ = decoders;
    return true;
  }

  void CountDecode(size_t lanes) { steps_owed_ -= std::min(steps_owed_, lanes); }

 private:
  size_t chunk_;
  size_t tokens_ = 0;
  size_t jobs_ = 0;
  size_t steps_owed_ = 0;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_PREFILL_BUDGET_H_
