#include "server/access/uploads.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "base/sha.h"
#include "base/status.h"
#include "base/utf8.h"
#include "calbin/header.h"

namespace berth {
namespace {

namespace fs = std::filesystem;

// So that tiny files cannot be without number.
constexpr uint64_t kLeastCharge = kMiB;

struct Entry {
  fs::path path;
  uint64_t size;
};

std::vector<Entry> FilesUnder(const fs::path& folder, std::string_view extension) {
  std::vector<Entry> files;
  std::error_code error;
  for (fs::recursive_directory_iterator next(folder, error), end; next != end;
       next.increment(error)) {
    const uint64_t size = next->file_size(error);
    if (!error && next->path().extension() == extension) files.push_back({next->path(), size});
  }
  std::ranges::sort(files, {}, &Entry::path);
  return files;
}

absl::Status Copy(const UploadSource& source, uint64_t size, File& file) {
  Sha hash;
  std::string stated;
  std::string start;
  uint64_t received = 0;
  while (const std::optional<UploadPart> part = source()) {
    if (part->data.size() > size - received)
      return Invalid("the upload has more than the ", size, " bytes that it announced");
    start += part->data.substr(0, kCalbinMagic.size() - start.size());
    if (!std::equal(start.begin(), start.end(), kCalbinMagic.begin()))
      return Invalid("the upload is not a calbin. Make one with `berth compile`.");
    BERTH_RETURN_IF_ERROR(file.WriteAt(received, AsBytes(part->data)));
    hash.Update(AsBytes(part->data));
    received += part->data.size();
    if (!part->sha256.empty()) stated = absl::AsciiStrToLower(part->sha256);
  }
  if (received < size)
    return Error(absl::StatusCode::kDataLoss, "the upload ended after ", received, " of its ", size,
                 " bytes");
  if (stated.empty()) return Invalid("the upload came without its sha256");
  const std::string actual = std::move(hash).Hex();
  if (actual == stated) return absl::OkStatus();
  return Error(absl::StatusCode::kDataLoss, "what arrived has the SHA-256 ", actual, ", not ",
               Quoted(stated));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Uploads>> Uploads::Open(Options options) {
  BERTH_RETURN_IF_ERROR(CreateFolders(options.folder));
  std::error_code ignored;
  options.folder = fs::canonical(options.folder, ignored);
  BERTH_ASSIGN_OR_RETURN(
      File lock, Annotate(File::LockAsOwner(options.folder / "uploads.lock"),
                          "cannot use the upload folder " + Quoted(options.folder.native())));
  // Only on file systems without unnamed files.
  for (const Entry& file : FilesUnder(options.folder, ".part")) {
    if (file.path.filename().native().starts_with(".berth-")) fs::remove(file.path, ignored);
  }
  return std::unique_ptr<Uploads>(new Uploads(std::move(options), std::move(lock)));
}

fs::path Uploads::FolderOf(const Owner& owner) const {
  return options_.folder / (owner ? "owner-" + Sha256Hex(*owner).substr(0, 32) : "node");
}

fs::path Uploads::PathOf(const Owner& owner, const std::string& name) const {
  return FolderOf(owner) / (name + ".calbin");
}

absl::Status Uploads::Reserve(uint64_t size) {
  const std::lock_guard lock(mutex_);
  uint64_t used = arriving_bytes_;
  for (const Entry& file : FilesUnder(options_.folder, ".calbin"))
    used += std::max(file.size, kLeastCharge);
  std::error_code error;
  const uint64_t on_disk = fs::space(options_.folder, error).available;
  const uint64_t of_quota = options_.quota - std::min(used, options_.quota);
  if (size > of_quota || size > on_disk) {
    return Error(absl::StatusCode::kResourceExhausted, "the upload needs ", FormatBytes(size),
                 ", and ", size > of_quota ? "--upload-quota" : "the disk", " has ",
                 FormatBytes(size > of_quota ? of_quota : on_disk),
                 " left. Delete some with `berth uploads --delete`.");
  }
  arriving_bytes_ += size;
  return absl::OkStatus();
}

absl::Status Uploads::Receive(const Owner& owner, const Upload& upload,
                              const UploadSource& source) {
  if (upload.size < sizeof(CalbinHeader))
    return Invalid("an upload of ", upload.size, " bytes cannot be a calbin");
  if (upload.size > options_.file_limit) {
    return Error(absl::StatusCode::kResourceExhausted, "the upload has ", FormatBytes(upload.size),
                 ", and --upload-limit is ", FormatBytes(options_.file_limit));
  }
  const uint64_t charge = std::max(upload.size, kLeastCharge);
  BERTH_RETURN_IF_ERROR(Reserve(charge));
  const absl::Cleanup release = [&] {
    const std::lock_guard lock(mutex_);
    arriving_bytes_ -= charge;
  };
  BERTH_RETURN_IF_ERROR(CreateFolders(FolderOf(owner)));
  BERTH_ASSIGN_OR_RETURN(ReplacementFile file, ReplacementFile::Create(PathOf(owner, upload.name)));
  BERTH_RETURN_IF_ERROR(Copy(source, upload.size, file.file()));
  return std::move(file).Commit();
}

std::vector<Upload> Uploads::List(const Owner& owner) const {
  std::vector<Upload> uploads;
  for (const Entry& file : FilesUnder(FolderOf(owner), ".calbin"))
    uploads.push_back({Printable(file.path.stem().native()), file.size});
  return uploads;
}

absl::StatusOr<Upload> Uploads::Delete(const Owner& owner, const std::string& name) const {
  std::error_code error;
  const uint64_t size = fs::file_size(PathOf(owner, name), error);
  if (error)
    return Error(absl::StatusCode::kNotFound, "there is no upload ", Quoted(name),
                 ". See `berth uploads`.");
  if (!fs::remove(PathOf(owner, name), error))
    return absl::InternalError("cannot delete the upload: " + error.message());
  return Upload{name, size};
}

}  // namespace berth
