#include "runtime/kept_calbins.h"

#include <algorithm>
#include <vector>

#include "base/byte_size.h"
#include "base/status.h"

namespace berth {
namespace {

namespace fs = std::filesystem;

struct Copy {
  fs::path path;
  uint64_t bytes = 0;
  fs::file_time_type written;
};

// Oldest first.
std::vector<Copy> CopiesIn(const fs::path& folder) {
  std::vector<Copy> copies;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().extension() == ".calbin")
      copies.push_back({entry.path(), entry.file_size(error), entry.last_write_time(error)});
  }
  std::ranges::sort(copies, {}, &Copy::written);
  return copies;
}

absl::Status CopyTo(const Calbin& calbin, const fs::path& path) {
  BERTH_ASSIGN_OR_RETURN(ReplacementFile copy, ReplacementFile::Create(path));
  std::vector<std::byte> buffer(kMiB);
  for (uint64_t offset = 0; offset < calbin.file_bytes(); offset += buffer.size()) {
    buffer.resize(std::min<uint64_t>(buffer.size(), calbin.file_bytes() - offset));
    BERTH_RETURN_IF_ERROR(calbin.file().ReadAt(offset, buffer));
    BERTH_RETURN_IF_ERROR(copy.file().WriteAt(offset, buffer));
  }
  return std::move(copy).Commit();
}

}  // namespace

fs::path KeptCalbins::PathOf(const std::string& digest) const {
  return folder_.empty() ? folder_ : folder_ / (digest + ".calbin");
}

absl::Status KeptCalbins::Keep(const Calbin& calbin, const Digests& in_use) const {
  if (folder_.empty()) return absl::OkStatus();
  const fs::path path = PathOf(calbin.digest());
  std::error_code error;
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);
  if (!error) return absl::OkStatus();

  uint64_t needed = calbin.file_bytes();
  uint64_t total = needed;
  const std::vector<Copy> copies = CopiesIn(folder_);
  for (const Copy& copy : copies) {
    total += copy.bytes;
    if (in_use.contains(copy.path.stem())) needed += copy.bytes;
  }
  if (needed > budget_) {
    return Error(absl::StatusCode::kResourceExhausted, "its ", FormatBytes(calbin.file_bytes()),
                 " do not fit the --history-budget of ", FormatBytes(budget_));
  }
  // A file that was overwritten in place no longer has what was loaded.
  BERTH_RETURN_IF_ERROR(calbin.VerifyContents());
  for (const Copy& copy : copies) {
    if (total > budget_ && !in_use.contains(copy.path.stem()) && fs::remove(copy.path, error))
      total -= copy.bytes;
  }
  BERTH_RETURN_IF_ERROR(CreateFolders(folder_));
  return CopyTo(calbin, path);
}

void KeptCalbins::DeleteAllBut(const Digests& wanted) const {
  std::error_code ignored;
  for (const Copy& copy : CopiesIn(folder_)) {
    if (!wanted.contains(copy.path.stem())) fs::remove(copy.path, ignored);
  }
}

}  // namespace berth
