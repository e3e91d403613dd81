#ifndef BERTH_TEXT_WORD_PIECES_H_
#define BERTH_TEXT_WORD_PIECES_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "proto/text_model.pb.h"

namespace berth {

// WordPiece: covers a word from the left with the longest tokens that fit. A word that
// cannot be covered, or is too long, is the unknown token. Thread-safe.
class WordPieceEncoder {
 public:
  static constexpr uint32_t kMaxWordLength = 1000;

  // `spec` must outlive the encoder.
  static absl::StatusOr<WordPieceEncoder> Create(const text_model::Tokenizer& spec);

  void Append(std::string_view word, std::vector<int32_t>& tokens) const;

 private:
  explicit WordPieceEncoder(const text_model::WordPieces& spec) : spec_(&spec) {}

  const text_model::WordPieces* spec_;
  absl::flat_hash_map<std::string_view, int32_t> starts_;
  absl::flat_hash_map<std::string_view, int32_t> continuations_;  // Without their prefix.
};

}  // namespace berth

#endif  // BERTH_TEXT_WORD_PIECES_H_
