// Text as editors save it.

#ifndef BERTH_BASE_TEXT_FILE_H_
#define BERTH_BASE_TEXT_FILE_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace berth {

// Takes UTF-8 with or without a byte order mark, and UTF-16 with one. Every kind of line ending
// becomes a newline. Other encodings cannot be told apart, and are refused.
absl::StatusOr<std::string> AsPlainUtf8(std::string_view saved);

absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path, uint64_t limit);

}  // namespace berth

#endif  // BERTH_BASE_TEXT_FILE_H_
