// The GGUF container, versions 2 and 3. What its keys mean is left to compiler/gguf_import.h.

#ifndef BERTH_COMPILER_SOURCE_GGUF_H_
#define BERTH_COMPILER_SOURCE_GGUF_H_

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/json.h"
#include "compiler/source/checkpoint.h"

namespace berth {

// The header of one file. No count in it is believed beyond the bytes that follow.
struct Gguf {
  static constexpr uint64_t kMaxHeaderBytes = 64 << 20;
  static constexpr uint64_t kMaxEntries = 1 << 16;    // Of keys, and of tensors.
  static constexpr uint64_t kMaxListItems = 1 << 22;  // Of all lists together.

  static bool HasMagic(const std::filesystem::path& path);
  static absl::StatusOr<Gguf> Open(const std::filesystem::path& path);

  // Open() for a file of `size` bytes that is somewhere else, so that its tensors have no `file`.
  using ReadAt = absl::FunctionRef<absl::Status(uint64_t offset, MutableBytes out)>;
  static absl::StatusOr<Gguf> ReadHeader(const std::filesystem::path& path, uint64_t size,
                                         ReadAt read);

  std::string name;  // The path, in quotes.
  Json settings;     // The keys that have one value. A list is there as the text "a list".
  std::map<std::string, std::vector<std::string>> texts;
  std::map<std::string, std::vector<float>> numbers;
  Checkpoint tensors;  // By the file's own names, with the slowest dimension first.
};

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_GGUF_H_
