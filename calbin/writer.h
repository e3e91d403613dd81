#ifndef BERTH_CALBIN_WRITER_H_
#define BERTH_CALBIN_WRITER_H_

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "base/file.h"
#include "base/hash.h"
#include "calbin/header.h"
#include "proto/manifest.pb.h"

namespace berth {

// Writes a calbin one section at a time. Nothing appears at the path, and what was
// there stays, until Commit() succeeds. Not thread-safe.
class CalbinWriter {
 public:
  static absl::StatusOr<CalbinWriter> Create(const std::filesystem::path& path);

  // The writer fills in the sections; the rest is the caller's.
  manifest::Manifest& manifest() { return manifest_; }
  const manifest::Manifest& manifest() const { return manifest_; }

  // Ends the previous section, and returns the new one's index.
  uint32_t BeginSection(std::string_view name);
  absl::Status Append(Bytes bytes);

  absl::Status ReadBack(uint32_t section, uint64_t offset, MutableBytes out) const;

  // Does not verify the manifest, so that tests can write wrong ones. Others call
  // Verify() first.
  absl::Status Commit() &&;
  absl::Status Verify() const;

 private:
  explicit CalbinWriter(ReplacementFile output) : output_(std::move(output)) {}

  ReplacementFile output_;
  manifest::Manifest manifest_;
  Hasher hasher_;  // Of the last section.
  uint64_t end_ = sizeof(CalbinHeader);
};

}  // namespace berth

#endif  // BERTH_CALBIN_WRITER_H_
