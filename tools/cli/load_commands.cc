// load, unload, history and rollback.

#include <filesystem>
#include <future>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/byte_size.h"
#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"
#include "runtime/control/wanted.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/load_flags.h"
#include "tools/cli/request_flags.h"
#include "tools/cli/tables.h"

namespace berth::cli {
namespace {

struct GuardedArguments : ModelArguments {
  std::string if_digest;
};

struct LoadArguments : GuardedArguments {
  std::string source;
  std::vector<std::string> chips;
  std::string virtual_device;
  uint32_t kv_tokens = 0;
  uint64_t expert_budget = 0;
  std::string assist_chip;
  std::optional<uint32_t> most_drafts;
  uint32_t replicas = 0;
  bool replace = false;
  bool unpins = false;
  bool is_dry_run = false;
  bool holds_answers = false;
  bool stops_holding = false;
  bool is_on_demand = false;
  bool stays_loaded = false;
};

struct RollbackArguments : GuardedArguments {
  uint32_t revision = 0;
};

void AddGuard(Command command, GuardedArguments& arguments) {
  // An empty one, as from an unset variable, must not lift the guard.
  command
      .Add("--if-digest", arguments.if_digest,
           "Change nothing unless the loaded model has this digest")
      .NotEmpty()
      .Utf8()
      .Label("DIGEST");
}

// Shows a bar for each replica while `load` runs, and then the model.
absl::Status AwaitLoad(const ModelArguments& arguments,
                       const std::function<absl::StatusOr<v1::Model>(Client&)>& load) {
  Client client(arguments.endpoint);
  std::future<absl::StatusOr<v1::Model>> done =
      std::async(std::launch::async, load, std::ref(client));
  const Progress bar = NewProgressBar();
  v1::Model::Loading shown;
  const auto show = [&](const v1::Model::Loading& next) {
    const auto task = [](const v1::Model::Loading& one) {
      return one.replica() == 0 ? std::string("Loading weights")
                                : absl::StrCat("Loading replica ", one.replica() + 1);
    };
    const bool is_open = shown.copied_bytes() < shown.total_bytes();
    const bool is_same =
        next.total_bytes() > 0 && shown.total_bytes() > 0 && next.replica() == shown.replica();
    if (is_open && !is_same) bar(task(shown), shown.total_bytes(), shown.total_bytes());
    if (is_open || !is_same) bar(task(next), next.copied_bytes(), next.total_bytes());
    shown = next;
  };
  while (done.wait_for(std::chrono::milliseconds(200)) != std::future_status::ready)
    show(client.FindModel(arguments.name).value_or(v1::Model()).loading());
  BERTH_ASSIGN_OR_RETURN(const v1::Model model, done.get());
  show({});
  const std::string where =
      model.state() == v1::Model::STANDBY
          ? "is loaded at its first request"
          : absl::StrFormat("is ready on %s: generation %d, %s", absl::StrJoin(model.chips(), ","),
                            model.generation(), FormatBytes(model.memory_bytes()));
  return Report(arguments.json, model,
                absl::StrFormat("%s %s, from %s (digest %s)\n", arguments.name, where,
                                Printable(model.path()), Printable(model.digest())) +
                    NotesOn(model));
}

absl::Status DryRun(const LoadArguments& arguments, const v1::LoadModelRequest& request) {
  BERTH_ASSIGN_OR_RETURN(const v1::DryRunLoadResponse answer,
                         Client(arguments.endpoint).DryRunLoad(request));
  return Report(
      arguments.json, answer,
      answer.fits()
          ? absl::StrFormat("%s fits on %s, and would take %s\n", arguments.name,
                            absl::StrJoin(answer.chips(), ","), FormatBytes(answer.memory_bytes()))
          : absl::StrCat(arguments.name, " does not fit: ", Printable(answer.reason()), "\n"));
}

absl::Status LoadCommand(const LoadArguments& arguments) {
  v1::LoadModelRequest request;
  request.set_name(arguments.name);
  // A file that is not here may be one that the server knows under a model root.
  std::error_code ignored;
  request.set_path(Exists(arguments.source)
                       ? std::filesystem::absolute(arguments.source, ignored).native()
                       : arguments.source);
  request.mutable_chips()->Add(arguments.chips.begin(), arguments.chips.end());
  request.set_virtual_device(arguments.virtual_device);
  request.set_kv_tokens(arguments.kv_tokens);
  request.set_replace(arguments.replace || arguments.unpins);
  request.set_expert_budget_bytes(arguments.expert_budget);
  request.set_assist_chip(arguments.assist_chip);
  request.set_replicas(arguments.replicas);
  request.set_if_digest(arguments.if_digest);
  request.set_unpin(arguments.unpins);
  if (arguments.holds_answers || arguments.stops_holding)
    request.set_hold_answers(arguments.holds_answers);
  if (arguments.is_on_demand || arguments.stays_loaded)
    request.set_on_demand(arguments.is_on_demand);
  if (arguments.most_drafts) request.set_speculate(*arguments.most_drafts);
  if (arguments.is_dry_run) return DryRun(arguments, request);
  return AwaitLoad(arguments, [&](Client& client) { return client.LoadModel(request); });
}

void AddLoad(Commands& commands) {
  auto [command, arguments] =
      commands.Add("load", "Load a calbin, and wait until it is ready", LoadCommand);
  AddName(command, arguments);
  command
      .Add("FILE", arguments.source,
           "An upload, or a calbin under a model root (default: NAME.calbin)")
      .Utf8();
  const Flag chips =
      command.AddList("--chips", arguments.chips, "Pin the model to these chips: sim0-0,sim0-1")
          .Utf8();
  command.Add("--vdevice", arguments.virtual_device, "Load the model onto this virtual device")
      .Utf8()
      .Label("NAME");
  command
      .Add("--replicas", arguments.replicas,
           "How many copies serve the name, each on chips of its own")
      .Between(1, kMaxReplicas);
  AddKvTokensFlag(command, arguments.kv_tokens);
  AddExpertBudgetFlag(command, arguments.expert_budget);
  AddAssistFlag(command, arguments.assist_chip);
  AddSpeculateFlag(command, arguments.most_drafts);
  const Flag hold = command.AddSwitch("--hold-answers", arguments.holds_answers,
                                      "Give clients output only once a later probe has passed");
  command
      .AddSwitch("--no-hold-answers", arguments.stops_holding,
                 "Do not inherit --hold-answers from the model that it replaces")
      .Excludes(hold);
  const Flag demand =
      command.AddSwitch("--on-demand", arguments.is_on_demand,
                        "Load it at its first request, and evict it when its room is needed");
  command
      .AddSwitch("--no-on-demand", arguments.stays_loaded,
                 "Do not inherit --on-demand from the model that it replaces")
      .Excludes(demand);
  command.AddSwitch("--replace", arguments.replace,
                    "Swap it for the model of this name, failing no request");
  command.AddSwitch("--unpin", arguments.unpins, "Replace it, and let the server choose its chips")
      .Excludes(chips);
  AddGuard(command, arguments);
  command.AddSwitch("--dry-run", arguments.is_dry_run, "Only say whether and where it fits");
}

absl::Status UnloadCommand(const GuardedArguments& arguments) {
  v1::UnloadModelRequest request;
  request.set_name(arguments.name);
  request.set_if_digest(arguments.if_digest);
  BERTH_ASSIGN_OR_RETURN(const auto response, Client(arguments.endpoint).UnloadModel(request));
  return Report(arguments.json, response,
                arguments.name + " is unloaded, and its memory is free\n");
}

absl::Status HistoryCommand(const ModelArguments& arguments) {
  v1::HistoryRequest request;
  request.set_name(arguments.name);
  BERTH_ASSIGN_OR_RETURN(const v1::History history, Client(arguments.endpoint).GetHistory(request));
  Table table = {{"REVISION", "LOADED", "DIGEST", "REPLICAS", "PIN", "VDEVICE", "FILE"}};
  for (const v1::History::Revision& one : history.revisions()) {
    const v1::LoadModelRequest& settings = one.settings();
    table.push_back({absl::StrCat(one.revision()), one.time(), one.digest(),
                     absl::StrCat(settings.replicas()), absl::StrJoin(settings.chips(), ","),
                     settings.virtual_device(), settings.path()});
  }
  return Report(arguments.json, history, FormatTable(table));
}

absl::Status RollbackCommand(const RollbackArguments& arguments) {
  v1::RollbackRequest request;
  request.set_name(arguments.name);
  request.set_revision(arguments.revision);
  request.set_if_digest(arguments.if_digest);
  return AwaitLoad(arguments, [&](Client& client) { return client.Rollback(request); });
}

}  // namespace

void AddLoadCommands(Commands& commands) {
  AddLoad(commands);
  auto [unload, unloaded] =
      commands.Add("unload", "Unload a model, and wait until its memory is free", UnloadCommand);
  AddName(unload, unloaded);
  AddGuard(unload, unloaded);
  auto [history, listed] = commands.Add("history", "List a model's revisions", HistoryCommand);
  AddName(history, listed);
  auto [rollback, rolled] =
      commands.Add("rollback", "Go back to an earlier revision of a model", RollbackCommand);
  AddName(rollback, rolled);
  rollback.Add("--to", rolled.revision, "The revision (default: the one before the present one)")
      .Between(1, UINT32_MAX);
  AddGuard(rollback, rolled);
}

}  // namespace berth::cli
