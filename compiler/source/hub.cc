#include "compiler/source/hub.h"

#include <algorithm>
#include <memory>
#include <system_error>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/byte_size.h"
#include "base/file.h"
#include "base/host.h"
#include "base/json.h"
#include "base/sha.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

namespace fs = std::filesystem;

constexpr int kDownloadAttempts = 4;
constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;

fs::path HubHome() {
  return EnvironmentVariable("HF_HOME").value_or(UserCacheFolder() / "huggingface");
}

std::string FirstWordOf(const fs::path& path) {
  return std::string(absl::StripAsciiWhitespace(ReadFile(path, kKiB).value_or("")));
}

// These come from the network and become file names.
bool IsHash(std::string_view text) {
  return text.size() >= 32 && text.size() <= kSha256Digits &&
         std::ranges::all_of(text, [](char c) { return absl::ascii_isxdigit(c); });
}

// The hub names a large file by its SHA-256, and a small one by its id in git. A
// mirror's other kinds of name cannot be checked.
absl::Status CheckHash(const File& file, uint64_t size, std::string_view expected) {
  if (expected.size() != kSha1Digits && expected.size() != kSha256Digits) return absl::OkStatus();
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

bool HubModel::IsId(std::string_view text) {
  const std::vector<std::string_view> parts = absl::StrSplit(text, '/');
  return parts.size() <= 2 && std::ranges::all_of(parts, [](std::string_view part) {
           return !part.empty() && part.size() <= 96 && part[0] != '.' && part[0] != '-' &&
                  std::ranges::all_of(part, [](char c) {
                    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
                  });
         });
}

HubModel::HubModel(std::string id, Progress progress)
    : id_(std::move(id)),
      progress_(std::move(progress)),
      endpoint_(absl::StripSuffix(
          EnvironmentVariable("HF_ENDPOINT").value_or("https://huggingface.co"), "/")),
      token_(EnvironmentVariable("HF_TOKEN").value_or(FirstWordOf(HubHome() / "token"))),
      folder_(fs::path(EnvironmentVariable("HF_HUB_CACHE").value_or(HubHome() / "hub")) /
              ("models--" + absl::StrReplaceAll(id_, {{"/", "--"}}))) {
  if (!absl::SimpleAtob(EnvironmentVariable("HF_HUB_OFFLINE").value_or("0"), &offline_)) {
    offline_ = true;
  }
}

absl::StatusOr<HubModel> HubModel::Open(const std::string& id, Progress progress,
                                        bool lists_files) {
  HubModel model(id, std::move(progress));
  const absl::Status status = model.PinCommit(lists_files);
  if (absl::IsUnavailable(status)) model.commit_ = FirstWordOf(model.folder_ / "refs/main");
  if (absl::IsUnavailable(status) && IsHash(model.commit_)) {
    model.offline_ = true;
    const fs::path snapshot = model.folder_ / "snapshots" / model.commit_;
    std::error_code error;
    for (fs::recursive_directory_iterator next(snapshot, error), end; next != end;
         next.increment(error))
      model.files_.push_back(next->path().lexically_relative(snapshot));
    return model;
  }
  BERTH_RETURN_IF_ERROR(Annotate(status, Quoted(id) + " is not a local folder or file"));
  return model;
}

absl::Status HubModel::ListFiles() {
  std::string text;
  const auto collect = [&](uint64_t /*offset*/, Bytes bytes) {
    text.append(ViewAs<char>(bytes).data(), bytes.size());
    return text.size() <= 16 * kMiB ? absl::OkStatus()
                                    : Invalid("the hub's list of files does not end");
  };
  BERTH_ASSIGN_OR_RETURN(
      const HttpResponse response,
      HttpGet({absl::StrCat(endpoint_, "/api/models/", id_), token_}, 0, collect));
  if (response.status != 200) return Refusal(response);
  BERTH_ASSIGN_OR_RETURN(const Json model, Json::Parse(text, "the hub's list of files"));
  commit_ = model["sha"].String("");
  for (const Json& file : model["siblings"].Elements())
    files_.push_back(file["rfilename"].String());
  return model.status();
}

std::string HubModel::Peek(const std::string& name) const {
  std::string start;
  if (offline_ || Exists(folder_ / "snapshots" / commit_ / name)) return start;
  const auto collect = [&](uint64_t /*offset*/, Bytes bytes) {
    start.append(ViewAs<char>(bytes).data(), bytes.size());
    return start.size() < 4 * kKiB ? absl::OkStatus() : absl::CancelledError("that is enough");
  };
  HttpGet(RequestFor(commit_, name), 0, collect).IgnoreError();
  return start;
}

absl::Status HubModel::PinCommit(bool lists_files) {
  if (offline_) return absl::UnavailableError("it is not cached, and HF_HUB_OFFLINE is set");
  if (lists_files) {
    BERTH_RETURN_IF_ERROR(ListFiles());
  } else {
    BERTH_ASSIGN_OR_RETURN(const HttpResponse response,
                           HttpHead(RequestFor("main", "config.json")));
    if (response.status != 200) return Refusal(response);
    commit_ = response.header("x-repo-commit");
  }
  if (!IsHash(commit_)) {
    return Error(absl::StatusCode::kUnavailable, Quoted(endpoint_),
                 " does not answer as a model hub does");
  }
  if (FirstWordOf(folder_ / "refs/main") == commit_) return absl::OkStatus();
  BERTH_RETURN_IF_ERROR(CreateFolders(folder_ / "refs"));
  return WriteFile(folder_ / "refs/main", commit_);
}

HttpRequest HubModel::RequestFor(std::string_view revision, std::string_view name) const {
  return {.url = absl::StrCat(endpoint_, "/", id_, "/resolve/", revision, "/", name),
          .bearer_token = token_};
}

absl::Status HubModel::Refusal(const HttpResponse& response) const {
  const std::string answer = absl::StrCat(Printable(endpoint_), " answered ", response.status);
  if (response.status == 401 || response.status == 403) {
    return Error(absl::StatusCode::kPermissionDenied, answer,
                 ". Check the model's name; if it is private or gated, set HF_TOKEN.");
  }
  if (response.status == 404) {
    return Error(absl::StatusCode::kNotFound, answer,
                 ": it has no such model with a config.json. Check the model's name. For a GGUF "
                 "file, add its type, as in NAME:Q4_K_M.");
  }
  return Error(absl::StatusCode::kUnavailable, answer, ". Try again later.");
}

absl::StatusOr<std::optional<fs::path>> HubModel::Fetch(const std::string& name) const {
  fs::path link = folder_ / "snapshots" / commit_ / name;
  const fs::path absence = folder_ / ".no_exist" / commit_ / name;
  if (Exists(link)) return link;
  if (offline_ || Exists(absence)) return std::nullopt;

  BERTH_ASSIGN_OR_RETURN(const HttpResponse response, HttpHead(RequestFor(commit_, name)));
  if (response.status == 404) {
    // Only saves a request, so a read-only cache need not take it.
    if (CreateFolders(absence.parent_path()).ok()) WriteFile(absence, "").IgnoreError();
    return std::nullopt;
  }
  const std::string context = absl::StrCat("cannot download ", name, " of ", id_);
  // The hub's redirect says all that is needed, whatever the storage behind it makes of a HEAD.
  if (response.status != 200 && !response.headers.contains("x-linked-size")) {
    return Annotate(Refusal(response), context);
  }
  const auto either = [&](const char* linked, const char* plain) {
    return response.header(response.headers.contains(linked) ? linked : plain);
  };
  const std::string hash =
      absl::StrReplaceAll(either("x-linked-etag", "etag"), {{"W/", ""}, {"\"", ""}});
  uint64_t size = 0;
  if (!IsHash(hash) || !absl::SimpleAtoi(either("x-linked-size", "content-length"), &size)) {
    return Error(absl::StatusCode::kUnavailable, context, ": the hub gave no hash or size for it");
  }
  BERTH_RETURN_IF_ERROR(Annotate(Download(name, hash, size), context));

  BERTH_RETURN_IF_ERROR(CreateFolders(link.parent_path()));
  std::error_code error;
  fs::create_symlink((folder_ / "blobs" / hash).lexically_relative(link.parent_path()), link,
                     error);
  if (error && !Exists(link)) return FilesystemStatus(error, link);
  return link;
}

absl::Status HubModel::Download(const std::string& name, const std::string& hash,
                                uint64_t size) const {
  const fs::path locks = folder_.parent_path() / ".locks" / folder_.filename();
  const fs::path blob = folder_ / "blobs" / hash;
  BERTH_RETURN_IF_ERROR(CreateFolders(locks));
  BERTH_RETURN_IF_ERROR(CreateFolders(blob.parent_path()));
  BERTH_ASSIGN_OR_RETURN(File lock, File::OpenForWriting(locks / (hash + ".lock")));
  BERTH_RETURN_IF_ERROR(lock.Lock());
  if (Exists(blob)) return absl::OkStatus();

  BERTH_ASSIGN_OR_RETURN(File partial, File::OpenForWriting(blob.native() + ".incomplete"));
  BERTH_ASSIGN_OR_RETURN(uint64_t done, partial.Size());
  const std::string task = "Downloading " + name;
  const auto store = [&](uint64_t offset, Bytes bytes) {
    if (offset + bytes.size() > size) return Invalid("the hub sent more than it announced");
    BERTH_RETURN_IF_ERROR(partial.WriteAt(offset, bytes));
    done = offset + bytes.size();
    progress_(task, done, size);
    return absl::OkStatus();
  };
  absl::Status status;
  for (int attempt = 0; attempt < kDownloadAttempts && done < size; ++attempt) {
    const auto response = HttpGet(RequestFor(commit_, name), done, store);
    status = response.ok() && response->status >= 300 ? Refusal(*response) : response.status();
    if (!status.ok() && !absl::IsUnavailable(status)) return status;
  }
  if (done < size) return status.ok() ? absl::UnavailableError("the hub sent too little") : status;

  status = partial.Resize(size);
  status.Update(CheckHash(partial, size, hash));
  std::error_code error;
  if (!status.ok()) {
    fs::remove(partial.path(), error);
    return status;
  }
  fs::rename(partial.path(), blob, error);
  return FilesystemStatus(error, blob);
}

}  // namespace berth
