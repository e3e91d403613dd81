#ifndef BERTH_COMPILER_SPECIAL_TOKENS_H_
#define BERTH_COMPILER_SPECIAL_TOKENS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "compiler/source/model_source.h"
#include "text/tokenizer_json.h"

namespace berth {

// The tokens that transformers adds to a tokenizer from the files beside it: tokenizer_config.json,
// or in older folders special_tokens_map.json and added_tokens.json.
struct SpecialTokens {
  // `config` is tokenizer_config.json. `defaults` are the roles that the tokenizer's class fills
  // unless a file does.
  static absl::StatusOr<SpecialTokens> Read(ModelSource& source, const Json& config,
                                            const std::map<std::string, std::string>& defaults);

  std::vector<TokenizerChanges::Token> tokens;  // In the order in which they are added.
  std::map<std::string, std::string> by_role;   // As in "eos_token". Each is among `tokens`.
  std::map<int64_t, std::string> by_stated_id;
};

}  // namespace berth

#endif  // BERTH_COMPILER_SPECIAL_TOKENS_H_
