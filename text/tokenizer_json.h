#ifndef BERTH_TEXT_TOKENIZER_JSON_H_
#define BERTH_TEXT_TOKENIZER_JSON_H_

#include "absl/status/statusor.h"
#include "base/json.h"
#include "proto/text_model.pb.h"

namespace berth {

// Converts a tokenizer.json. A step that would change the tokens and is not
// implemented is refused by name.
absl::StatusOr<text_model::Tokenizer> ImportTokenizer(const Json& json);

}  // namespace berth

#endif  // BERTH_TEXT_TOKENIZER_JSON_H_
