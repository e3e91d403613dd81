#ifndef BERTH_TEXT_TOKENIZER_H_
#define BERTH_TEXT_TOKENIZER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/text_model.pb.h"
#include "text/added_tokens.h"
#include "text/byte_pairs.h"
#include "text/normalizer.h"
#include "text/pattern.h"
#include "text/unigram.h"
#include "text/word_pieces.h"

namespace berth {

// Turns text into tokens as Hugging Face's `tokenizers` does. Thread-safe.
class Tokenizer {
 public:
  static constexpr size_t kMaxTextBytes = size_t{2} << 20;

  struct Traced {
    std::vector<int32_t> tokens;
    // By token: the whole characters that it came from, without spaces at either end.
    std::vector<TextSpan> spans;
  };

  // `spec` is untrusted.
  static absl::StatusOr<std::unique_ptr<const Tokenizer>> Create(text_model::Tokenizer spec);

  // Adds no token of its own. Refuses text that is not UTF-8 or is over the limit. Unless
  // it `is_start`, it follows a control token.
  absl::StatusOr<std::vector<int32_t>> Encode(std::string_view text,
                                              ControlTokens control_tokens = ControlTokens::kParse,
                                              bool is_start = true) const;

  // Encode(), which also says where each token came from. It is several times slower.
  absl::StatusOr<Traced> Trace(std::string_view text) const;

  // Encode(), between the tokens that the model expects around a plain prompt. The
  // text's own tokens are cut short if there would be more than `most_tokens` in all.
  absl::StatusOr<std::vector<int32_t>> EncodePrompt(std::string_view text,
                                                    size_t most_tokens = SIZE_MAX) const;

  // What a token adds to the text, which may be part of a character. Empty for a
  // control token and for an id outside the vocabulary.
  std::string_view TokenBytes(int32_t token) const;
  // The same, except that a control token is spelled out.
  std::string_view Spelling(int32_t token) const;

  const text_model::Tokenizer& spec() const { return spec_; }

 private:
  // Part of a text. If spans are wanted, it has one for each of its bytes.
  struct Piece {
    // `part` must lie within `text`.
    Piece Narrowed(std::string_view part) const;

    std::string_view text;
    std::span<const TextSpan> origins;
  };

  explicit Tokenizer(text_model::Tokenizer spec) : spec_(std::move(spec)) {}
  absl::Status Initialize();
  absl::StatusOr<Traced> EncodeWhole(const Piece& whole, ControlTokens control_tokens,
                                     bool is_start) const;
  // Applies the splits from index `split` on, and encodes the words that result.
  absl::Status AppendWords(Piece piece, int split, bool is_start, Traced& result) const;
  void AppendWord(const Piece& word, Traced& result) const;
  // How many bytes at the start of `rest` a token of BPE or WordPiece stands for.
  size_t BytesCovered(int32_t token, std::string_view rest, bool starts_word) const;
  static void AppendToken(int32_t token, const Piece& piece, Traced& result);

  text_model::Tokenizer spec_;
  std::optional<Normalizer> normalizer_;
  std::vector<bool> is_control_;
  AddedTokens raw_tokens_;
  AddedTokens normalized_tokens_;
  std::vector<std::optional<Pattern>> patterns_;  // By split.
  // One of these is set.
  std::optional<BytePairEncoder> byte_pairs_;
  std::optional<WordPieceEncoder> word_pieces_;
  std::optional<UnigramEncoder> unigram_;
};

}  // namespace berth

#endif  // BERTH_TEXT_TOKENIZER_H_
