// The files that tokenizers were saved as before tokenizer.json. Each reader gives the
// tokenizer.json that stands for them, with the model and nothing else.

#ifndef BERTH_COMPILER_VOCABULARY_FILES_H_
#define BERTH_COMPILER_VOCABULARY_FILES_H_

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/json.h"

namespace berth {

// vocab.txt, with one token on each line.
absl::StatusOr<Json> ReadWordPieceFile(const std::filesystem::path& path, std::string_view unknown);

// vocab.json and merges.txt.
absl::StatusOr<Json> ReadBytePairFiles(const std::filesystem::path& vocabulary_path,
                                       const std::filesystem::path& merges_path);

}  // namespace berth

#endif  // BERTH_COMPILER_VOCABULARY_FILES_H_
