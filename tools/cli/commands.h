// The commands of `berth`. Each file of commands declares their flags beside their code, in a
// function that is listed at the end of this header.

#ifndef BERTH_TOOLS_CLI_COMMANDS_H_
#define BERTH_TOOLS_CLI_COMMANDS_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "tools/cli/command_line.h"
#include "tools/cli/endpoint.h"

namespace berth::cli {

// What every command takes. A command with flags of its own derives its arguments from this.
struct CommonArguments {
  bool json = false;
  Endpoint endpoint;
};

// The command line of `berth`, with all of its commands.
class Commands {
 public:
  // A command that has just been added, and the variables to bind its flags to.
  template <typename Arguments>
  struct Added {
    Command command;
    Arguments& arguments;
  };

  Commands();

  CommandLine& line() { return line_; }
  const CommonArguments& common() const { return common_; }

  // Runs the command that line().Parse() has found.
  absl::Status Run() { return chosen_(); }

  // Adds a command of `berth`, or one of `parent`. This object owns its arguments.
  template <typename Arguments>
  Added<Arguments> Add(const std::string& name, const std::string& help,
                       absl::Status (*run)(const Arguments&), Command* parent = nullptr) {
    const auto arguments = std::make_shared<Arguments>();
    const Command command =
        parent != nullptr ? parent->AddCommand(name, help, "Commands") : AddBare(name, help);
    RunWhenChosen(command, [this, run, arguments] {
      static_cast<CommonArguments&>(*arguments) = common_;
      return run(*arguments);
    });
    return {command, *arguments};
  }

  // Adds a command that runs nothing itself, such as one that only has further commands.
  Command AddBare(const std::string& name, const std::string& help);

 private:
  void RunWhenChosen(Command command, std::function<absl::Status()> run);
  void AddCompletion();

  CommandLine line_;
  CommonArguments common_;
  std::string heading_;  // In the help, of the commands that are being added.
  std::string shell_;
  std::function<absl::Status()> chosen_;
};

// Without a server.
void AddFileCommands(Commands& commands);
void AddInspectCommand(Commands& commands);
void AddPlanCommand(Commands& commands);
void AddRunCommand(Commands& commands);
void AddCompareCommand(Commands& commands);
void AddProfileCommand(Commands& commands);
void AddBenchCommand(Commands& commands);

// With a server.
void AddServeCommand(Commands& commands);
void AddProxyCommand(Commands& commands);
void AddLoadCommands(Commands& commands);
void AddApplyCommand(Commands& commands);
void AddModelCommands(Commands& commands);
void AddClassifierCommands(Commands& commands);
void AddUploadCommands(Commands& commands);
void AddNodeCommands(Commands& commands);
void AddDiagnoseCommand(Commands& commands);
void AddRequestsCommand(Commands& commands);
void AddSupportBundleCommand(Commands& commands);
void AddTopCommand(Commands& commands);
void AddTimelineCommand(Commands& commands);

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_COMMANDS_H_
