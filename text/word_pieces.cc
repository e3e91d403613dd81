#include "text/word_pieces.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "base/status.h"

namespace berth {

absl::StatusOr<WordPieceEncoder> WordPieceEncoder::Create(const text_model::Tokenizer& spec) {
  const text_model::WordPieces& pieces = spec.word_pieces();
  if (pieces.unknown_token() < 0 || pieces.unknown_token() >= spec.tokens_size() ||
      pieces.max_word_length() > kMaxWordLength) {
    return Invalid("the tokenizer's unknown token or word length is out of range");
  }
  WordPieceEncoder encoder(pieces);
  for (int32_t id = 0; id < spec.tokens_size(); ++id) {
    std::string_view token = spec.tokens(id);
    encoder.starts_.emplace(token, id);
    if (absl::ConsumePrefix(&token, pieces.continuation_prefix()))
      encoder.continuations_.emplace(token, id);
  }
  return encoder;
}

void WordPieceEncoder::Append(std::string_view word, std::vector<int32_t>& tokens) const {
  const size_t before = tokens.size();
  const auto characters =
      std::ranges::count_if(word, [](char byte) { return (byte & 0xC0) != 0x80; });
  bool covered = characters <= spec_->max_word_length();
  while (covered && !word.empty()) {
    const auto& pieces = tokens.size() == before ? starts_ : continuations_;
    // Tokens are whole characters, so no match can end inside one.
    size_t length = word.size();
    while (length > 0 && !pieces.contains(word.substr(0, length))) --length;
    covered = length > 0;
    if (covered) tokens.push_back(pieces.at(word.substr(0, length)));
    word.remove_prefix(length);
  }
  if (covered) return;
  tokens.resize(before);
  tokens.push_back(spec_->unknown_token());
}

}  // namespace berth
