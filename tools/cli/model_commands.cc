// load, unload, models, generate, embed and infer.

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/byte_size.h"
#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"
#include "server/translation.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/generation.h"
#include "tools/cli/load_flags.h"
#include "tools/cli/request_flags.h"
#include "tools/cli/tables.h"
#include "tools/cli/tensor_files.h"

namespace berth::cli {
namespace {

struct LoadArguments : ModelArguments {
  std::string source;
  std::vector<std::string> chips;
  std::string virtual_device;
  uint32_t kv_tokens = 0;
  uint64_t expert_budget = 0;
  std::string assist_chip;
  bool replace = false;
  bool holds_answers = false;
  bool stops_holding = false;
};

struct GenerateArguments : ModelArguments {
  RequestArguments request;
  std::string owner;
  UrgencyArguments urgency;
};

struct EmbedArguments : ModelArguments {
  std::string text;
  bool truncate = false;
  UrgencyArguments urgency;
};

struct InferArguments : ModelArguments {
  PortFiles inputs;
  PortFiles outputs;
  UrgencyArguments urgency;
};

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
  request.set_replace(arguments.replace);
  request.set_expert_budget_bytes(arguments.expert_budget);
  request.set_assist_chip(arguments.assist_chip);
  if (arguments.holds_answers || arguments.stops_holding)
    request.set_hold_answers(arguments.holds_answers);
  BERTH_ASSIGN_OR_RETURN(const v1::Model model, Client(arguments.endpoint).LoadModel(request));
  return Report(arguments.json, model,
                absl::StrFormat("%s is ready on %s: generation %d, %s, from %s (digest %s)\n",
                                arguments.name, absl::StrJoin(model.chips(), ","),
                                model.generation(), FormatBytes(model.memory_bytes()),
                                Printable(model.path()), Printable(model.digest())) +
                    NotesOn(model));
}

void AddLoad(Commands& commands) {
  auto [command, arguments] =
      commands.Add("load", "Load a calbin, and wait until it is ready", LoadCommand);
  AddName(command, arguments);
  command
      .Add("FILE", arguments.source,
           "An upload, or a calbin under a model root (default: NAME.calbin)")
      .Utf8();
  command.AddList("--chips", arguments.chips, "Pin the model to these chips: sim0-0,sim0-1").Utf8();
  command.Add("--vdevice", arguments.virtual_device, "Load the model onto this virtual device")
      .Utf8()
      .Label("NAME");
  AddKvTokensFlag(command, arguments.kv_tokens);
  AddExpertBudgetFlag(command, arguments.expert_budget);
  AddAssistFlag(command, arguments.assist_chip);
  const Flag hold = command.AddSwitch("--hold-answers", arguments.holds_answers,
                                      "Give clients output only once a later probe has passed");
  command
      .AddSwitch("--no-hold-answers", arguments.stops_holding,
                 "Do not inherit --hold-answers from the model that it replaces")
      .Excludes(hold);
  command.AddSwitch("--replace", arguments.replace,
                    "Swap it for the model of this name, failing no request");
}

absl::Status UnloadCommand(const ModelArguments& arguments) {
  v1::UnloadModelRequest request;
  request.set_name(arguments.name);
  BERTH_ASSIGN_OR_RETURN(const auto response, Client(arguments.endpoint).UnloadModel(request));
  return Report(arguments.json, response,
                arguments.name + " is unloaded, and its memory is free\n");
}

void AddUnload(Commands& commands) {
  auto [command, arguments] =
      commands.Add("unload", "Unload a model, and wait until its memory is free", UnloadCommand);
  AddName(command, arguments);
}

absl::Status ModelsCommand(const CommonArguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const auto models, Client(arguments.endpoint).ListModels());
  return Report(arguments.json, models, FormatModels(models));
}

absl::Status GenerateCommand(const GenerateArguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(v1::GenerateRequest request, ToRequest(arguments.request));
  request.set_model(arguments.name);
  request.set_owner(arguments.owner);
  *request.mutable_urgency() = ToUrgency(arguments.urgency);
  GenerationPrinter printer(arguments.json);
  return printer.Finish(Client(arguments.endpoint).Generate(request, [&](const auto& part) {
    printer.Add(part);
    return true;
  }));
}

void AddGenerate(Commands& commands) {
  auto [command, arguments] = commands.Add("generate", "Stream text from a model", GenerateCommand);
  AddName(command, arguments);
  AddRequestFlags(command, arguments.request);
  command.Add("--owner", arguments.owner, "Share prompt prefixes with this owner's requests alone")
      .Utf8()
      .Label("NAME");
  AddUrgencyFlags(command, arguments.urgency);
}

absl::Status EmbedCommand(const EmbedArguments& arguments) {
  v1::EmbedRequest request;
  request.set_model(arguments.name);
  request.set_text(arguments.text);
  request.set_truncate(arguments.truncate);
  *request.mutable_urgency() = ToUrgency(arguments.urgency);
  BERTH_ASSIGN_OR_RETURN(const auto response, Client(arguments.endpoint).Embed(request));
  return Report(arguments.json, response, absl::StrJoin(response.embedding(), " ") + "\n");
}

void AddEmbed(Commands& commands) {
  auto [command, arguments] = commands.Add("embed", "Embed a text", EmbedCommand);
  AddName(command, arguments);
  command.Add("--text", arguments.text, "The text").Required().Utf8();
  AddTruncateFlag(command, arguments.truncate);
  AddUrgencyFlags(command, arguments.urgency);
}

absl::Status InferCommand(const InferArguments& arguments) {
  v1::InferRequest request;
  request.set_model(arguments.name);
  *request.mutable_urgency() = ToUrgency(arguments.urgency);
  BERTH_ASSIGN_OR_RETURN(const std::vector<HostTensor> inputs, ReadInputs(arguments.inputs));
  AddAll(inputs, request.mutable_inputs());
  for (const std::string& name : PortNames(arguments.outputs)) request.add_outputs(name);
  BERTH_ASSIGN_OR_RETURN(v1::InferResponse response, Client(arguments.endpoint).Infer(request));
  return ReportOutputs(arguments.json, std::move(response), arguments.outputs);
}

void AddInfer(Commands& commands) {
  auto [command, arguments] = commands.Add("infer", "Run a model on tensors", InferCommand);
  AddName(command, arguments);
  AddInputFlag(command, arguments.inputs).Required();
  AddOutputFlag(command, arguments.outputs);
  AddUrgencyFlags(command, arguments.urgency);
}

}  // namespace

void AddModelCommands(Commands& commands) {
  AddLoad(commands);
  AddUnload(commands);
  commands.Add("models", "List the models", ModelsCommand);
  AddGenerate(commands);
  AddEmbed(commands);
  AddInfer(commands);
}

}  // namespace berth::cli
