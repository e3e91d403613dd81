#include "runtime/state_folder.h"

#include "base/byte_size.h"
#include "base/json.h"
#include "base/status.h"
#include "base/utf8.h"
#include "google/protobuf/util/json_util.h"

namespace berth {

absl::StatusOr<StateFolder> StateFolder::Open(const std::filesystem::path& folder) {
  BERTH_RETURN_IF_ERROR(CreateFolders(folder));
  BERTH_ASSIGN_OR_RETURN(File lock,
                         Annotate(File::LockAsOwner(folder / "lock"),
                                  "cannot use the state folder " + Quoted(folder.native())));
  return StateFolder(folder / "state.json", std::move(lock));
}

absl::StatusOr<state::State> StateFolder::Read() const {
  state::State state;
  if (!Exists(path_)) return state;
  const std::string name = Quoted(path_.native());
  const auto damaged = [&](const absl::Status& why) {
    return Error(absl::StatusCode::kDataLoss, "the state is damaged: ", Printable(why.message()),
                 ". Repair ", name, ", or move it away to start afresh.");
  };
  BERTH_ASSIGN_OR_RETURN(const std::string text, ReadFile(path_, 64 * kMiB));
  const absl::StatusOr<Json> json = Json::Parse(text, name);
  if (!json.ok()) return damaged(json.status());
  const int64_t version = (*json)["format_version"].Integer(1, INT32_MAX);
  if (!json->status().ok()) return damaged(json->status());
  if (version > kFormatVersion) {
    return Unimplemented(name, " has state format version ", version,
                         ", which is newer than this Berth's version ", kFormatVersion,
                         ". Upgrade Berth, or use another --state-dir.");
  }
  const absl::Status parsed = google::protobuf::util::JsonStringToMessage(text, &state);
  if (!parsed.ok()) return damaged(parsed);
  return state;
}

absl::Status StateFolder::Write(state::State state) {
  state.set_format_version(kFormatVersion);
  std::string serialized = state.SerializeAsString();
  if (serialized == written_) return absl::OkStatus();
  std::string text;
  BERTH_RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(
      state, &text, {.add_whitespace = true, .preserve_proto_field_names = true}));
  BERTH_RETURN_IF_ERROR(Annotate(WriteFile(path_, text), "cannot save the server's state"));
  written_ = std::move(serialized);
  return absl::OkStatus();
}

}  // namespace berth
