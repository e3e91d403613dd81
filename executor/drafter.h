#ifndef BERTH_EXECUTOR_DRAFTER_H_
#define BERTH_EXECUTOR_DRAFTER_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "proto/manifest.pb.h"

namespace berth {

// Whether a decode job of this model can check drafts. A draft's tokens take further lanes of the
// job, with their sequence's page table and the positions that follow its own.
absl::Status CheckCanSpeculate(const manifest::Manifest& manifest);

// Guesses one sequence's next tokens from its own text: where its last tokens have come before,
// what followed then is likely to follow again. A longer match makes that more likely. How much
// more is learnt from every token, drafted or not, so backing off and coming back cost nothing.
//
// Every `tokens` is the sequence so far. Not thread-safe.
class Drafter {
 public:
  // Sets `draft` to at most `most` tokens, each with at least that chance of being reached and
  // right.
  void Draft(std::span<const int32_t> tokens, size_t most, float least_chance,
             std::vector<int32_t>& draft);

  // The last token has just been chosen.
  void Learn(std::span<const int32_t> tokens);

 private:
  static constexpr size_t kLongestMatch = 16;

  // Finds the latest of the longest matches.
  void Match(std::span<const int32_t> tokens);
  float& ChanceAfter(size_t length);

  // The `length_` tokens before `next_` are also the last of the first `size_`.
  size_t size_ = 0;
  size_t length_ = 0;
  size_t next_ = 0;
  // That a guess is right, after a match of 1, 2, 3 to 4, 5 to 8, and more tokens.
  std::array<float, 5> chances_ = {0.15F, 0.3F, 0.55F, 0.8F, 0.95F};
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_DRAFTER_H_
