#ifndef BERTH_TEXT_ADDED_TOKENS_H_
#define BERTH_TEXT_ADDED_TOKENS_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proto/text_model.pb.h"

namespace berth {

// Whether text that spells a control token becomes that token.
enum class ControlTokens { kParse, kTreatAsText };

// Finds the tokens that bypass the tokenizer's model. Thread-safe once filled.
class AddedTokens {
 public:
  // Text that holds no added token, and then the token that ends it, if any.
  struct Run {
    std::string_view text;
    std::optional<int32_t> token;
    std::string_view spelling;  // Where the token stands in the text.
  };

  // `token` must outlive this.
  void Add(std::string spelling, const text_model::AddedToken& token);

  // Takes the leftmost match, and the longest of those.
  std::vector<Run> Split(std::string_view text, ControlTokens control_tokens) const;

 private:
  struct Entry {
    std::string spelling;
    const text_model::AddedToken* token;
  };

  const Entry* LongestAtStart(std::string_view text) const;

  std::array<std::vector<Entry>, 256> by_first_byte_;
};

}  // namespace berth

#endif  // BERTH_TEXT_ADDED_TOKENS_H_
