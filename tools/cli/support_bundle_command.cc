// support-bundle: what a server knows of its chips, in one file to send to a vendor.

#include <archive.h>
#include <archive_entry.h>

#include <ctime>
#include <map>
#include <memory>

#include "absl/strings/str_join.h"
#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"
#include "base/version.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.pb.h"
#include "tools/cli/tables.h"

namespace berth::cli {
namespace {

using Files = std::map<std::string, std::string>;

struct BundleArguments : CommonArguments {
  std::string output;
};

absl::StatusOr<std::string> TarGz(const Files& files) {
  std::string bytes;
  const auto append = [](archive*, void* out, const void* data, size_t size) {
    static_cast<std::string*>(out)->append(static_cast<const char*>(data), size);
    return static_cast<la_ssize_t>(size);
  };
  const std::unique_ptr<archive, decltype(&archive_write_free)> writer(archive_write_new(),
                                                                       archive_write_free);
  bool ok = archive_write_add_filter_gzip(writer.get()) == ARCHIVE_OK &&
            archive_write_set_format_ustar(writer.get()) == ARCHIVE_OK &&
            archive_write_set_bytes_in_last_block(writer.get(), 1) == ARCHIVE_OK &&
            archive_write_open(writer.get(), &bytes, nullptr, append, nullptr) == ARCHIVE_OK;
  for (const auto& [name, contents] : files) {
    const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(),
                                                                              archive_entry_free);
    archive_entry_set_pathname(entry.get(), ("berth-support/" + name).c_str());
    archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
    archive_entry_set_mtime(entry.get(), std::time(nullptr), 0);
    archive_entry_set_size(entry.get(), static_cast<la_int64_t>(contents.size()));
    ok = ok && archive_write_header(writer.get(), entry.get()) == ARCHIVE_OK &&
         archive_write_data(writer.get(), contents.data(), contents.size()) >= 0;
  }
  if (ok && archive_write_close(writer.get()) == ARCHIVE_OK) return bytes;
  return Error(absl::StatusCode::kInternal, "cannot make the archive: ",
               absl::NullSafeStringView(archive_error_string(writer.get())));
}

absl::StatusOr<Files> Collect(Client& client) {
  BERTH_ASSIGN_OR_RETURN(v1::SupportDetails details, client.GetSupportDetails());
  BERTH_ASSIGN_OR_RETURN(const auto devices, client.ListDevices());
  BERTH_ASSIGN_OR_RETURN(const auto health, client.GetHealth());
  BERTH_ASSIGN_OR_RETURN(const auto models, client.ListModels());
  BERTH_ASSIGN_OR_RETURN(const auto virtual_devices, client.ListVirtualDevices());
  BERTH_ASSIGN_OR_RETURN(const auto events, client.ListEvents());
  BERTH_ASSIGN_OR_RETURN(const auto jobs, client.ListJobs());
  BERTH_ASSIGN_OR_RETURN(const auto requests, client.ListRequests({}));
  Files files = {
      {"devices.json", ToJson(devices)},  {"health.json", ToJson(health)},
      {"models.json", ToJson(models)},    {"virtual-devices.json", ToJson(virtual_devices)},
      {"events.json", ToJson(events)},    {"jobs.json", ToJson(jobs)},
      {"requests.json", ToJson(requests)}};
  if (details.has_last_failed_job()) {
    v1::SupportDetails::FailedJob& job = *details.mutable_last_failed_job();
    files["failed-job.txt"] = absl::StrCat(
        job.golden() ? "The golden's job " : "The job ", job.program(), " of ", job.model(),
        " (digest ", job.digest(), ") failed on ", absl::StrJoin(job.chips(), ","), " at ",
        job.time(), ": ", job.error(), "\n\n", absl::StrJoin(job.commands(), "\n"), "\n");
    job.clear_commands();
  }
  files["details.json"] = ToJson(details);
  std::string& summary = files["summary.txt"] =
      absl::StrCat("Berth ", details.server_version(), " on ", details.system(),
                   ", collected by Berth ", kVersion, ".\n\n", FormatDevices(devices), "\n",
                   FormatHealth(health), "\n", FormatModels(models), "\n");
  for (const v1::Event& event : events.events()) summary += FormatEvent(event);
  return files;
}

absl::Status SupportBundleCommand(const BundleArguments& arguments) {
  Client client(arguments.endpoint);
  BERTH_ASSIGN_OR_RETURN(const Files files, Collect(client));
  BERTH_ASSIGN_OR_RETURN(const std::string bytes, TarGz(files));
  BERTH_RETURN_IF_ERROR(WriteFile(arguments.output, bytes));
  Bundle bundle;
  bundle.set_path(Printable(arguments.output));
  for (const auto& [name, contents] : files) bundle.add_files(name);
  return Report(
      arguments.json, bundle,
      absl::StrCat(bundle.path(), " has ", absl::StrJoin(bundle.files(), ", "),
                   ".\nIt holds no prompt, weight or credential. It does name your models, "
                   "owners, callers and files.\n"));
}

}  // namespace

void AddSupportBundleCommand(Commands& commands) {
  auto [command, arguments] =
      commands.Add("support-bundle", "Collect what a chip's vendor needs to know into one file",
                   SupportBundleCommand);
  command.Add("-o,--output", arguments.output, "The .tar.gz file to write")
      .Label("FILE")
      .Required();
}

}  // namespace berth::cli
