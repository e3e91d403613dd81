// models, generate, embed and infer.

#include <chrono>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "server/translation.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/generation.h"
#include "tools/cli/request_flags.h"
#include "tools/cli/resumption.h"
#include "tools/cli/tables.h"
#include "tools/cli/tensor_files.h"

namespace berth::cli {
namespace {

struct GenerateArguments : ModelArguments {
  RequestArguments request;
  std::string owner;
  std::chrono::milliseconds resume_timeout = std::chrono::seconds(30);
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
  return printer.Finish(GenerateAcrossServers(arguments.endpoint, request, arguments.resume_timeout,
                                              [&](const auto& part) { printer.Add(part); }));
}

void AddGenerate(Commands& commands) {
  auto [command, arguments] = commands.Add("generate", "Stream text from a model", GenerateCommand);
  AddName(command, arguments);
  AddRequestFlags(command, arguments.request);
  command.Add("--owner", arguments.owner, "Share prompt prefixes with this owner's requests alone")
      .Utf8()
      .Label("NAME");
  command.AddSeconds("--resume-timeout", arguments.resume_timeout, 0,
                     "How long to wait for the next server if this one goes");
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
  commands.Add("models", "List the models", ModelsCommand);
  AddGenerate(commands);
  AddEmbed(commands);
  AddInfer(commands);
}

}  // namespace berth::cli
