#ifndef BERTH_TEXT_UNIGRAM_H_
#define BERTH_TEXT_UNIGRAM_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "proto/text_model.pb.h"

namespace berth {

// SentencePiece's Unigram: covers a word with the tokens whose scores have the highest sum. A run
// of characters that no token covers is one unknown token. Thread-safe.
class UnigramEncoder {
 public:
  static constexpr size_t kMaxTokenBytes = 256;

  struct Piece {
    int32_t token = 0;
    size_t bytes = 0;  // Of the word.
  };

  // `spec` must outlive the encoder.
  static absl::StatusOr<UnigramEncoder> Create(const text_model::Tokenizer& spec);

  // `word` must be valid UTF-8.
  std::vector<Piece> Cover(std::string_view word) const;

 private:
  explicit UnigramEncoder(const text_model::Unigram& spec) : spec_(&spec) {}

  const text_model::Unigram* spec_;
  // Has every start of a token too, with the id -1, so that a search can stop early.
  absl::flat_hash_map<std::string_view, int32_t> tokens_;
  double unknown_score_ = 0;
};

}  // namespace berth

#endif  // BERTH_TEXT_UNIGRAM_H_
