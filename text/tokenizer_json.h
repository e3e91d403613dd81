#ifndef BERTH_TEXT_TOKENIZER_JSON_H_
#define BERTH_TEXT_TOKENIZER_JSON_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "proto/text_model.pb.h"

namespace berth {

// What the files beside a tokenizer.json change in it.
struct TokenizerChanges {
  struct Token {
    std::string content;
    bool special = false;
    bool normalized = false;
    bool single_word = false;
    bool strips_left = false;
    bool strips_right = false;
    bool overrides = false;  // Whether these flags replace those of a token that is added already.
  };

  // An object whose "normalizer" and "pre_tokenizer", where present, replace the file's.
  std::optional<Json> steps;
  std::optional<bool> adds_prefix_space;  // For the ByteLevel step.
  // Added in this order. One that the vocabulary lacks gets the next id.
  std::vector<Token> tokens;
};

// Reads an object with the keys content, normalized, single_word, lstrip and rstrip. Mistakes are
// recorded in `json`.
TokenizerChanges::Token ReadAddedToken(const Json& json, bool is_special);

// Converts a tokenizer.json. A step that would change the tokens and is not
// implemented is refused by name.
absl::StatusOr<text_model::Tokenizer> ImportTokenizer(const Json& json,
                                                      const TokenizerChanges& changes);

}  // namespace berth

#endif  // BERTH_TEXT_TOKENIZER_JSON_H_
