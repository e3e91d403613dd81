#ifndef BERTH_CALBIN_CALBIN_H_
#define BERTH_CALBIN_CALBIN_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/file.h"
#include "proto/manifest.pb.h"
#include "proto/text_model.pb.h"

namespace berth {

// An open compiled model whose manifest has been verified. Sections are checked
// against their hashes each time that they are read. It keeps the file open, so it
// is unaffected when the path is replaced or removed. Thread-safe.
class Calbin {
 public:
  // Tells apart a file that is foreign, newer, truncated, corrupt or invalid.
  static absl::StatusOr<std::shared_ptr<const Calbin>> Open(const std::filesystem::path& path);

  // Whether the file starts as a calbin does.
  static bool HasMagic(const std::filesystem::path& path);

  // The same file, with the manifest as a load has rewritten it. That is not verified again.
  std::shared_ptr<const Calbin> With(const manifest::Manifest& manifest) const;

  const std::filesystem::path& path() const { return file_->path(); }
  const File& file() const { return *file_; }
  const manifest::Manifest& manifest() const { return *manifest_; }
  uint32_t format_version() const { return format_version_; }
  uint64_t file_bytes() const { return file_bytes_; }
  // Identifies the contents: the manifest holds the hash of everything else.
  const std::string& digest() const { return digest_; }

  // Passes a section to `consume` in pieces of `piece_bytes`, the last one shorter.
  // The hash is known only at the end: on failure, discard what was consumed.
  absl::Status StreamSection(uint32_t index, uint64_t piece_bytes,
                             absl::FunctionRef<absl::Status(Bytes)> consume) const;
  absl::StatusOr<std::string> ReadSection(uint32_t index) const;

  // Empty if there is no text section.
  absl::StatusOr<text_model::TextModel> ReadTextModel() const;

  // Reads every section.
  absl::Status VerifyContents() const;

 private:
  explicit Calbin(std::shared_ptr<const File> file) : file_(std::move(file)) {}
  absl::Status ReadManifest();
  absl::Status CheckPadding(uint64_t offset) const;
  absl::Status Corrupt(std::string_view what) const;

  std::shared_ptr<const File> file_;
  google::protobuf::Arena arena_;
  manifest::Manifest* manifest_ = google::protobuf::Arena::Create<manifest::Manifest>(&arena_);
  uint32_t format_version_ = 0;
  uint64_t file_bytes_ = 0;
  std::string digest_;
};

}  // namespace berth

#endif  // BERTH_CALBIN_CALBIN_H_
