// `berth apply`: makes the node what a file says.

#include <filesystem>

#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"
#include "tools/cli/yaml_message.h"

namespace berth::cli {
namespace {

struct ApplyArguments : CommonArguments {
  std::filesystem::path file;
  bool prunes = false;
  bool is_dry_run = false;
};

std::string Describe(const v1::ApplyResponse& response, bool is_dry_run) {
  if (response.changes().empty()) return "Nothing needs to change.\n";
  std::string text;
  for (const v1::ApplyResponse::Change& change : response.changes()) {
    const char* sign = change.action() == "create" ? "+" : change.action() == "delete" ? "-" : "~";
    absl::StrAppend(&text, sign, change.kind() == "model" ? " model " : " virtual device ",
                    Printable(change.name()), "\n");
    for (const std::string& difference : change.differences())
      absl::StrAppend(&text, "    ", Printable(difference), "\n");
  }
  return is_dry_run ? text + "Nothing was changed.\n" : text;
}

absl::Status ApplyCommand(const ApplyArguments& arguments) {
  v1::ApplyRequest request;
  BERTH_RETURN_IF_ERROR(ReadYaml(arguments.file, request));
  if (request.prune() || request.dry_run())
    return Invalid(Quoted(arguments.file.native()),
                   ": give --prune and --dry-run as flags, and not in the file");
  request.set_prune(arguments.prunes);
  request.set_dry_run(arguments.is_dry_run);
  for (v1::LoadModelRequest& model : *request.mutable_models()) {
    // A calbin that is not beside the file may be one that the server knows under a model root.
    const std::filesystem::path beside = arguments.file.parent_path() / model.path();
    std::error_code ignored;
    if (!model.path().empty() && Exists(beside))
      model.set_path(std::filesystem::absolute(beside, ignored).native());
  }
  BERTH_ASSIGN_OR_RETURN(const v1::ApplyResponse response,
                         Client(arguments.endpoint).Apply(request));
  return Report(arguments.json, response, Describe(response, arguments.is_dry_run));
}

}  // namespace

void AddApplyCommand(Commands& commands) {
  auto [command, arguments] = commands.Add(
      "apply", "Make the virtual devices and the models what a file says", ApplyCommand);
  command.Add("FILE", arguments.file, "YAML or JSON, with the lists virtual_devices and models")
      .Required();
  command.AddSwitch("--prune", arguments.prunes, "Also remove those that the file does not list");
  command.AddSwitch("--dry-run", arguments.is_dry_run, "Only show what would change");
}

}  // namespace berth::cli
