#include "runtime/state_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <tuple>

#include "absl/strings/str_split.h"
#include "base/byte_size.h"
#include "base/descriptor.h"
#include "base/json.h"
#include "base/status.h"
#include "base/utf8.h"
#include "google/protobuf/util/json_util.h"
#include "runtime/stored_state.h"

namespace berth {
namespace {

namespace json = google::protobuf::util;

constexpr std::string_view kSnapshot = "state.json";
constexpr std::string_view kJournal = "journal.jsonl";
constexpr std::string_view kCannotSave = "cannot save the server's state";
constexpr uint64_t kLargestFile = 256 * kMiB;

absl::Status Damaged(const std::filesystem::path& path, const absl::Status& why) {
  return Error(absl::StatusCode::kDataLoss, "the state is damaged: ", Printable(why.message()),
               ". Repair ", Quoted(path.native()), ", or move ", kSnapshot,
               " away to start afresh.");
}

absl::Status ResizeJournal(const std::filesystem::path& folder, std::optional<uint64_t> size) {
  BERTH_ASSIGN_OR_RETURN(File journal, File::OpenForWriting(folder / kJournal));
  return size ? journal.Resize(*size) : absl::OkStatus();
}

}  // namespace

absl::StatusOr<StateFolder> StateFolder::Open(const std::filesystem::path& folder) {
  BERTH_RETURN_IF_ERROR(CreateFolders(folder));
  BERTH_ASSIGN_OR_RETURN(File lock,
                         Annotate(File::LockAsOwner(folder / "lock"),
                                  "cannot use the state folder " + Quoted(folder.native())));
  return StateFolder(folder, std::move(lock));
}

absl::StatusOr<state::State> StateFolder::Read() {
  if (!Exists(folder_ / kSnapshot)) return state::State();
  BERTH_ASSIGN_OR_RETURN(state::State snapshot, ReadSnapshot());
  version_on_disk_ = snapshot.format_version();
  if (version_on_disk_ < 2 || !Exists(folder_ / kJournal)) return snapshot;
  return Replay(std::move(snapshot));
}

absl::StatusOr<state::State> StateFolder::ReadSnapshot() const {
  const std::filesystem::path path = folder_ / kSnapshot;
  const std::string name = Quoted(path.native());
  BERTH_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kLargestFile));
  const absl::StatusOr<Json> document = Json::Parse(text, name);
  if (!document.ok()) return Damaged(path, document.status());
  const int64_t version = (*document)["format_version"].Integer(1, INT32_MAX);
  if (!document->status().ok()) return Damaged(path, document->status());
  if (version > kFormatVersion) {
    return Unimplemented(name, " has state format version ", version,
                         ", which is newer than this Berth's version ", kFormatVersion,
                         ". Upgrade Berth, or use another --state-dir.");
  }
  state::State state;
  const absl::Status parsed = json::JsonStringToMessage(text, &state);
  if (!parsed.ok()) return Damaged(path, parsed);
  return state;
}

absl::StatusOr<state::State> StateFolder::Replay(state::State snapshot) const {
  const std::filesystem::path path = folder_ / kJournal;
  BERTH_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kLargestFile));
  std::vector<std::string_view> lines = absl::StrSplit(text, '\n');
  // What follows the last newline is a write that a crash cut short. Nobody was told of it.
  lines.pop_back();
  StoredState state(std::move(snapshot));
  for (size_t line = 0; line < lines.size(); ++line) {
    state::Change change;
    absl::Status status = json::JsonStringToMessage(lines[line], &change);
    if (status.ok() && change.sequence() > state.last_change() + 1)
      status = absl::DataLossError("a change before it is missing");
    if (!status.ok()) return Damaged(path, Annotate(status, absl::StrCat("line ", line + 1)));
    if (change.sequence() > state.last_change()) state.Apply(change);
  }
  return state.ToProto();
}

absl::Status StateFolder::WriteSnapshot(state::State state) {
  state.set_format_version(kFormatVersion);
  std::string text;
  BERTH_RETURN_IF_ERROR(json::MessageToJsonString(
      state, &text, {.add_whitespace = true, .preserve_proto_field_names = true}));
  const auto write = [&]() -> absl::Status {
    if (version_on_disk_ > 0 && version_on_disk_ < kFormatVersion) {
      BERTH_ASSIGN_OR_RETURN(const std::string old, ReadFile(folder_ / kSnapshot, kLargestFile));
      BERTH_RETURN_IF_ERROR(
          WriteFile(folder_ / absl::StrCat("state-v", version_on_disk_, ".json"), old));
    }
    // The journal must exist when the snapshot's write syncs the folder. One that belongs to no
    // snapshot must not be taken for this one's.
    BERTH_RETURN_IF_ERROR(ResizeJournal(
        folder_, version_on_disk_ == kFormatVersion ? std::nullopt : std::optional<uint64_t>(0)));
    BERTH_RETURN_IF_ERROR(WriteFile(folder_ / kSnapshot, text));
    version_on_disk_ = kFormatVersion;
    // If this fails, so will Append(). Until then, the old lines are skipped by their sequence.
    ResizeJournal(folder_, 0).IgnoreError();
    journal_bytes_ = 0;
    return absl::OkStatus();
  };
  return Annotate(write(), kCannotSave);
}

absl::Status StateFolder::Append(const state::Change& change) {
  std::string line;
  BERTH_RETURN_IF_ERROR(
      json::MessageToJsonString(change, &line, {.preserve_proto_field_names = true}));
  line += '\n';
  // It is opened each time, so that a folder that has been removed is noticed.
  const std::filesystem::path path = folder_ / kJournal;
  const Descriptor journal(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  const auto end = static_cast<off_t>(journal_bytes_);
  errno = journal.get() >= 0 ? ENOSPC : errno;  // A short write sets none.
  if (journal.get() >= 0 && ftruncate(journal.get(), end) == 0 &&
      std::cmp_equal(pwrite(journal.get(), line.data(), line.size(), end), line.size()) &&
      fsync(journal.get()) == 0) {
    journal_bytes_ += line.size();
    return absl::OkStatus();
  }
  const absl::Status status =
      absl::ErrnoToStatus(errno, absl::StrCat(kCannotSave, " in ", Quoted(path.native())));
  if (journal.get() >= 0) std::ignore = ftruncate(journal.get(), end);
  return status;
}

}  // namespace berth
