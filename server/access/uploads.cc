#include "server/access/uploads.h"

#include <algorithm>
#include <atomic>

#include "absl/strings/ascii.h"
#include "absl/time/time.h"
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

std::vector<Entry> FilesUnder(const fs::path& folder) {
  std::vector<Entry> files;
  std::error_code error;
  for (fs::recursive_directory_iterator next(folder, error), end; next != end;
       next.increment(error)) {
    const uint64_t size = next->file_size(error);
    if (!error) files.push_back({next->path(), size});
  }
  std::ranges::sort(files, {}, &Entry::path);
  return files;
}

}  // namespace

struct Uploads::Arrivals {
  std::atomic<uint64_t> bytes = 0;
  // So that each replacement keeps the version that it really replaces.
  Mutex committing;
};

class Uploads::Incoming final : public IncomingUpload {
 public:
  Incoming(Uploads& store, const Owner& owner, Upload upload, Time now)
      : store_(store),
        upload_(std::move(upload)),
        path_(store.PathOf(owner, upload_.name)),
        charge_(std::max(upload_.size, kLeastCharge)),
        arrivals_(store.ArrivalsOf(owner)),
        arriving_before_(arrivals_->bytes.fetch_add(charge_)),
        last_progress_(now) {}
  ~Incoming() override { arrivals_->bytes -= charge_; }

  absl::Status Open() {
    BERTH_RETURN_IF_ERROR(CheckRoom());
    BERTH_RETURN_IF_ERROR(CreateFolders(path_.parent_path()));
    BERTH_ASSIGN_OR_RETURN(ReplacementFile file, ReplacementFile::Create(path_));
    file_ = std::make_unique<ReplacementFile>(std::move(file));
    return absl::OkStatus();
  }

  const Upload& upload() const override { return upload_; }

  absl::Status Add(const UploadPart& part, Time now) override {
    if (part.data.size() > upload_.size - received_)
      return Invalid("the upload has more than the ", upload_.size, " bytes that it announced");
    start_ += part.data.substr(0, kCalbinMagic.size() - start_.size());
    if (!std::equal(start_.begin(), start_.end(), kCalbinMagic.begin()))
      return Invalid("the upload is not a calbin. Make one with `berth compile`.");
    BERTH_RETURN_IF_ERROR(file_->file().WriteAt(received_, AsBytes(part.data)));
    hash_.Update(AsBytes(part.data));
    received_ += part.data.size();
    if (!part.sha256.empty()) stated_hash_ = absl::AsciiStrToLower(part.sha256);
    if (received_ - received_at_last_progress_ >= kLeastProgressBytes) {
      received_at_last_progress_ = received_;
      last_progress_ = now;
    }
    return absl::OkStatus();
  }

  absl::Status CheckProgress(Time now) const override {
    if (now - last_progress_ < store_.options_.timeout) return absl::OkStatus();
    return Error(absl::StatusCode::kDeadlineExceeded, "the upload stalled after ", received_,
                 " of its ", upload_.size, " bytes: less than ", FormatBytes(kLeastProgressBytes),
                 " arrived in ", absl::FormatDuration(absl::FromChrono(store_.options_.timeout)),
                 " (the server's --upload-timeout)");
  }

  absl::Status Commit() override {
    if (received_ < upload_.size) {
      return Error(absl::StatusCode::kDataLoss, "the upload ended after ", received_, " of its ",
                   upload_.size, " bytes");
    }
    if (stated_hash_.empty()) return Invalid("the upload came without its sha256");
    if (const std::string actual = std::move(hash_).Hex(); actual != stated_hash_) {
      return Error(absl::StatusCode::kDataLoss, "what arrived has the SHA-256 ", actual, ", not ",
                   Quoted(stated_hash_));
    }
    const MutexLock lock(arrivals_->committing);
    const ReplacedUploads::Hold hold(store_.replaced_, path_);
    BERTH_RETURN_IF_ERROR(store_.replaced_.Keep(path_));
    return std::move(*file_).Commit();
  }

 private:
  absl::Status CheckRoom() const {
    uint64_t used = arriving_before_;
    for (const Entry& file : FilesUnder(path_.parent_path())) {
      if (file.path.extension() == ".calbin" || ReplacedUploads::IsVersion(file.path))
        used += std::max(file.size, kLeastCharge);
    }
    std::error_code error;
    const uint64_t on_disk = fs::space(store_.folder(), error).available;
    const uint64_t of_quota = store_.options_.quota - std::min(used, store_.options_.quota);
    if (charge_ <= of_quota && charge_ <= on_disk) return absl::OkStatus();
    return Error(absl::StatusCode::kResourceExhausted, "the upload needs ", FormatBytes(charge_),
                 ", and ", charge_ > of_quota ? "its owner's --upload-quota" : "the disk", " has ",
                 FormatBytes(charge_ > of_quota ? of_quota : on_disk),
                 " left. Delete some with `berth uploads --delete`, or replace the models that "
                 "still serve an old version of one.");
  }

  Uploads& store_;
  const Upload upload_;
  const fs::path path_;
  const uint64_t charge_;
  const std::shared_ptr<Arrivals> arrivals_;
  const uint64_t arriving_before_;
  std::unique_ptr<ReplacementFile> file_;
  Sha hash_;
  std::string stated_hash_;
  std::string start_;  // As much of the magic as has arrived.
  uint64_t received_ = 0;
  uint64_t received_at_last_progress_ = 0;
  Time last_progress_;
};

absl::StatusOr<std::unique_ptr<Uploads>> Uploads::Open(Options options) {
  BERTH_RETURN_IF_ERROR(CreateFolders(options.folder));
  std::error_code ignored;
  options.folder = fs::canonical(options.folder, ignored);
  BERTH_ASSIGN_OR_RETURN(
      File lock, Annotate(File::LockAsOwner(options.folder / "uploads.lock"),
                          "cannot use the upload folder " + Quoted(options.folder.native())));
  std::unique_ptr<Uploads> uploads(new Uploads(std::move(options), std::move(lock)));
  for (const Entry& file : FilesUnder(uploads->folder())) {
    // Only on file systems without unnamed files.
    if (file.path.extension() == ".part" && file.path.filename().native().starts_with(".berth-"))
      fs::remove(file.path, ignored);
    if (ReplacedUploads::IsVersion(file.path)) uploads->replaced_.Adopt(file.path);
  }
  return uploads;
}

fs::path Uploads::FolderOf(const Owner& owner) const {
  return options_.folder / (owner ? "owner-" + Sha256Hex(*owner).substr(0, 32) : "node");
}

fs::path Uploads::PathOf(const Owner& owner, const std::string& name) const {
  return FolderOf(owner) / (name + ".calbin");
}

std::shared_ptr<Uploads::Arrivals> Uploads::ArrivalsOf(const Owner& owner) {
  const MutexLock lock(mutex_);
  std::erase_if(arrivals_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Arrivals> arrivals = arrivals_[owner].lock();
  if (arrivals == nullptr) arrivals_[owner] = arrivals = std::make_shared<Arrivals>();
  return arrivals;
}

absl::StatusOr<std::unique_ptr<IncomingUpload>> Uploads::Begin(const Owner& owner,
                                                               const Upload& upload,
                                                               IncomingUpload::Time now) {
  if (upload.size < sizeof(CalbinHeader))
    return Invalid("an upload of ", upload.size, " bytes cannot be a calbin");
  if (upload.size > options_.file_limit) {
    return Error(absl::StatusCode::kResourceExhausted, "the upload has ", FormatBytes(upload.size),
                 ", and --upload-limit is ", FormatBytes(options_.file_limit));
  }
  auto incoming = std::make_unique<Incoming>(*this, owner, upload, now);
  BERTH_RETURN_IF_ERROR(incoming->Open());
  return incoming;
}

std::vector<Upload> Uploads::List(const Owner& owner) const {
  std::vector<Upload> uploads;
  for (const Entry& file : FilesUnder(FolderOf(owner))) {
    if (file.path.extension() == ".calbin")
      uploads.push_back({Printable(file.path.stem().native()), file.size});
  }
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
