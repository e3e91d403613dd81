#include "tools/cli/commands.h"

#include "absl/strings/str_cat.h"
#include "base/version.h"
#include "tools/cli/completion.h"
#include "tools/cli/terminal.h"

namespace berth::cli {
namespace {

void AddEndpointFlags(Command berth, Endpoint& endpoint) {
  berth
      .Add("--address", endpoint.address,
           "The server: unix:PATH or HOST:PORT (default: $BERTH_ADDRESS)")
      .Label("ADDRESS");
  berth
      .Add("--token-file", endpoint.token_file,
           "Holds the token (default: $BERTH_TOKEN is the token)")
      .Label("FILE");
  berth.AddSwitch("--tls", endpoint.uses_tls, "Use TLS on loopback too");
  berth
      .Add("--ca", endpoint.tls.authority,
           "Verifies the server (default: the system's authorities)")
      .Label("FILE")
      .OrVariable("BERTH_CA");
  Flag certificate = berth.Add("--cert", endpoint.tls.certificate, "A client certificate")
                         .Label("FILE")
                         .OrVariable("BERTH_CERT");
  certificate.Needs(berth.Add("--key", endpoint.tls.key, "The client certificate's key")
                        .Label("FILE")
                        .OrVariable("BERTH_KEY")
                        .Needs(certificate));
  berth.AddSwitch("--insecure", endpoint.insecure, "Use no TLS, even beyond loopback");
  berth
      .Add("--request-id", endpoint.request_id, "The id to follow the call by (default: a new one)")
      .Label("ID");
}

}  // namespace

Commands::Commands()
    : line_("berth", "Berth: one set of controls for every accelerator on a node.") {
  Command berth = line_.program();
  berth.SetVersion(absl::StrCat("berth ", kVersion));
  berth.AddSwitch("--json", common_.json, "Print one JSON object");
  AddEndpointFlags(berth, common_.endpoint);
  berth.SetFooter("These flags may also follow a command.");

  heading_ = "Without a server";
  AddFileCommands(*this);
  AddInspectCommand(*this);
  AddPlanCommand(*this);
  AddRunCommand(*this);
  AddBenchCommand(*this);
  AddCompareCommand(*this);
  AddProfileCommand(*this);
  // main() hands this one over to its own program before the flags are parsed.
  AddBare("conformance", "Check a driver against the rules of the driver guide");
  AddCompletion();

  heading_ = "With a server";
  AddServeCommand(*this);
  AddProxyCommand(*this);
  AddLoadCommands(*this);
  AddApplyCommand(*this);
  AddModelCommands(*this);
  AddClassifierCommands(*this);
  AddUploadCommands(*this);
  AddNodeCommands(*this);
  AddDiagnoseCommand(*this);
  AddRequestsCommand(*this);
  AddSupportBundleCommand(*this);
  AddTopCommand(*this);
  AddTimelineCommand(*this);
}

Command Commands::AddBare(const std::string& name, const std::string& help) {
  return line_.program().AddCommand(name, help, heading_);
}

void Commands::RunWhenChosen(Command command, std::function<absl::Status()> run) {
  command.WhenChosen([this, run = std::move(run)] { chosen_ = run; });
}

void Commands::AddCompletion() {
  Command completion = AddBare("completion", "Print a shell's completion script");
  completion.Add("SHELL", shell_, "The shell").Required().OneOf({"bash", "zsh"});
  RunWhenChosen(completion, [this] {
    Print(CompletionScript(line_.Describe(), shell_));
    return absl::OkStatus();
  });
}

}  // namespace berth::cli
