// upload and uploads.

#include "base/byte_size.h"
#include "base/file.h"
#include "base/sha.h"
#include "base/status.h"
#include "calbin/calbin.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"

namespace berth::cli {

absl::StatusOr<v1::Upload> SendCalbin(Client& client, const std::string& name,
                                      const std::filesystem::path& path) {
  // The server checks only that it gets what was sent.
  BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(path));
  BERTH_RETURN_IF_ERROR(calbin->VerifyContents());
  BERTH_ASSIGN_OR_RETURN(const File file, File::OpenForReading(path));
  BERTH_ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  const Progress progress = NewProgressBar();
  Sha hash;
  uint64_t sent = 0;
  return client.UploadCalbin([&](v1::UploadPart& part) {
    if (sent == 0) {
      part.set_name(name);
      part.set_size(size);
    }
    part.mutable_data()->resize(std::min(size - sent, kMiB));
    BERTH_RETURN_IF_ERROR(file.ReadAt(sent, AsMutableBytes(*part.mutable_data())));
    hash.Update(AsBytes(part.data()));
    progress("Uploading", sent += part.data().size(), size);
    if (sent == size) part.set_sha256(std::move(hash).Hex());
    return absl::OkStatus();
  });
}

namespace {

struct UploadArguments : CommonArguments {
  std::string name;
  std::string source;
};

struct UploadsArguments : CommonArguments {
  std::string name;
};

absl::Status UploadCommand(const UploadArguments& arguments) {
  Client client(arguments.endpoint);
  BERTH_ASSIGN_OR_RETURN(const v1::Upload upload,
                         SendCalbin(client, arguments.name, arguments.source));
  return Report(arguments.json, upload,
                absl::StrCat(arguments.name, " is uploaded. Load it with `berth load ",
                             arguments.name, "`.\n"));
}

void AddUpload(Commands& commands) {
  auto [command, arguments] = commands.Add("upload", "Send a calbin to the server", UploadCommand);
  command.Add("NAME", arguments.name, "What `load` is to find the upload by").Required().Utf8();
  command.Add("FILE", arguments.source, "A calbin").Required();
}

absl::Status UploadsCommand(const UploadsArguments& arguments) {
  Client client(arguments.endpoint);
  if (!arguments.name.empty()) {
    v1::DeleteUploadRequest request;
    request.set_name(arguments.name);
    BERTH_ASSIGN_OR_RETURN(const v1::Upload deleted, client.DeleteUpload(request));
    return Report(arguments.json, deleted, arguments.name + " is deleted\n");
  }
  BERTH_ASSIGN_OR_RETURN(const v1::ListUploadsResponse list, client.ListUploads());
  Table table = {{"UPLOAD", "SIZE"}};
  for (const v1::Upload& upload : list.uploads())
    table.push_back({upload.name(), FormatBytes(upload.size())});
  return Report(arguments.json, list, FormatTable(table));
}

void AddUploads(Commands& commands) {
  auto [command, arguments] = commands.Add("uploads", "List the uploads", UploadsCommand);
  command.Add("--delete", arguments.name, "Delete this upload").Utf8().Label("NAME");
}

}  // namespace

void AddUploadCommands(Commands& commands) {
  AddUpload(commands);
  AddUploads(commands);
}

}  // namespace berth::cli
