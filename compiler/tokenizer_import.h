// A folder's tokenizer, as AutoTokenizer of transformers loads it.

#ifndef BERTH_COMPILER_TOKENIZER_IMPORT_H_
#define BERTH_COMPILER_TOKENIZER_IMPORT_H_

#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/source/model_source.h"
#include "proto/text_model.pb.h"

namespace berth {

struct FolderTokenizer {
  text_model::Tokenizer spec;
  // The text of each token that has a role, by that role: "eos_token". Each is an added token.
  std::map<std::string, std::string> special_tokens;
};

// Reads tokenizer.json or the older vocabulary files, and applies the files beside them. A setting
// that is not implemented is refused by name. Null if the folder has no tokenizer, and also, with a
// warning, if it has one only in a form that Berth does not read.
absl::StatusOr<std::optional<FolderTokenizer>> ImportFolderTokenizer(ModelSource& source);

// Finds the files that ImportFolderTokenizer() reads, so that the source's fingerprint has them.
absl::Status FindTokenizerFiles(ModelSource& source);

}  // namespace berth

#endif  // BERTH_COMPILER_TOKENIZER_IMPORT_H_
