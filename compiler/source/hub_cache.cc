#include "compiler/source/hub_cache.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <system_error>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/byte_size.h"
#include "base/json.h"
#include "base/sha.h"
#include "base/status.h"
#include "base/utf8.h"
#include "compiler/source/hub_client.h"
#include "compiler/source/hub_name.h"

namespace berth {
namespace {

namespace fs = std::filesystem;

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;

// huggingface_hub's listings have each file's hashes, which Berth's lack. So they are kept apart.
constexpr const char* kTheirListings = "trees";
constexpr const char* kOwnListings = ".berth_listings";

void WriteNote(const fs::path& path, std::string_view contents) {
  if (CreateFolders(path.parent_path()).ok()) WriteFile(path, contents).IgnoreError();
}

std::string ReadRef(const fs::path& path) {
  return std::string(absl::StripAsciiWhitespace(ReadFile(path, kKiB).value_or("")));
}

// The hub names a large file by its SHA-256, and a small one by its id in git. A
// mirror's other kinds of name cannot be checked.
absl::Status CheckHash(const File& file, std::string_view expected) {
  if (expected.size() != kSha1Digits && expected.size() != kSha256Digits) return absl::OkStatus();
  BERTH_ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  Sha hash(expected.size() == kSha1Digits ? Sha::k1 : Sha::k256);
  if (expected.size() == kSha1Digits) hash.Update(AsBytes(absl::StrCat("blob ", size) + '\0'));
  std::vector<std::byte> buffer(kMiB);
  for (uint64_t offset = 0; offset < size; offset += buffer.size()) {
    const MutableBytes piece =
        std::span(buffer).first(std::min<uint64_t>(buffer.size(), size - offset));
    BERTH_RETURN_IF_ERROR(file.ReadAt(offset, piece));
    hash.Update(piece);
  }
  if (std::move(hash).Hex() == expected) return absl::OkStatus();
  return Error(absl::StatusCode::kDataLoss, "the download does not match the hub's hash");
}

absl::Status FilesystemStatus(const std::error_code& error, const fs::path& path) {
  return absl::ErrnoToStatus(error.value(), "cannot create " + Quoted(path.native()));
}

}  // namespace

HubCache::HubCache(const fs::path& root, const std::string& id)
    : folder_(root / ("models--" + absl::StrReplaceAll(id, {{"/", "--"}}))) {}

std::optional<std::string> HubCache::FindCommit(const std::string& revision) const {
  for (const std::string& commit : {revision, ReadRef(folder_ / "refs" / revision)}) {
    if (IsHubHash(commit) && IsFolder(folder_ / "snapshots" / commit)) return commit;
  }
  return std::nullopt;
}

void HubCache::Select(const std::string& revision, const std::string& commit) {
  commit_ = commit;
  const fs::path ref = folder_ / "refs" / revision;
  if (revision != commit && ReadRef(ref) != commit) WriteNote(ref, commit);
}

std::set<std::string> HubCache::CachedFiles() const {
  std::set<std::string> files;
  std::error_code error;
  for (fs::recursive_directory_iterator next(snapshot(), error), end; next != end;
       next.increment(error)) {
    if (Exists(next->path())) files.insert(next->path().lexically_relative(snapshot()));
  }
  return files;
}

bool HubCache::IsNotedAbsent(const std::string& file) const {
  return Exists(folder_ / ".no_exist" / commit_ / file);
}

void HubCache::NoteAbsent(const std::string& file) const {
  WriteNote(folder_ / ".no_exist" / commit_ / file, "");
}

std::optional<std::set<std::string>> HubCache::ReadListing() const {
  for (const char* listings : {kOwnListings, kTheirListings}) {
    const absl::StatusOr<Json> listing = Json::Read(folder_ / listings / (commit_ + ".json"));
    if (!listing.ok() || (*listing)["format_version"].Number(0) != 1) continue;
    std::set<std::string> files;
    for (const Json& file : (*listing)["files"].Members()) {
      if (IsInsideFolder(file.name())) files.emplace(file.name());
    }
    if (!files.empty()) return files;
  }
  return std::nullopt;
}

void HubCache::NoteListing(const std::set<std::string>& files) const {
  nlohmann::json listing = {{"format_version", 1}};
  for (const std::string& file : files) listing["files"][file] = nlohmann::json::object();
  WriteNote(folder_ / kOwnListings / (commit_ + ".json"), listing.dump());
}

absl::Status HubCache::Add(const std::string& file, const std::string& hash,
                           Download download) const {
  BERTH_RETURN_IF_ERROR(AddBlob(hash, download));
  const fs::path link = snapshot() / file;
  BERTH_RETURN_IF_ERROR(CreateFolders(link.parent_path()));
  std::error_code error;
  fs::create_symlink((folder_ / "blobs" / hash).lexically_relative(link.parent_path()), link,
                     error);
  return Exists(link) ? absl::OkStatus() : FilesystemStatus(error, link);
}

absl::Status HubCache::AddBlob(const std::string& hash, Download download) const {
  const fs::path locks = folder_.parent_path() / ".locks" / folder_.filename();
  const fs::path blob = folder_ / "blobs" / hash;
  BERTH_RETURN_IF_ERROR(CreateFolders(locks));
  BERTH_RETURN_IF_ERROR(CreateFolders(blob.parent_path()));
  BERTH_ASSIGN_OR_RETURN(File lock, File::OpenForWriting(locks / (hash + ".lock")));
  BERTH_RETURN_IF_ERROR(lock.Lock());
  if (Exists(blob)) return absl::OkStatus();

  BERTH_ASSIGN_OR_RETURN(File partial, File::OpenForWriting(blob.native() + ".incomplete"));
  BERTH_ASSIGN_OR_RETURN(const uint64_t done, partial.Size());
  BERTH_RETURN_IF_ERROR(download(partial, done));
  std::error_code error;
  if (absl::Status status = CheckHash(partial, hash); !status.ok()) {
    fs::remove(partial.path(), error);
    return status;
  }
  fs::rename(partial.path(), blob, error);
  return FilesystemStatus(error, blob);
}

}  // namespace berth
