// load, unload, models, generate, embed and infer.

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/byte_size.h"
#include "base/file.h"
#include "base/npy.h"
#include "base/status.h"
#include "base/utf8.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/generation.h"
#include "tools/cli/tables.h"

namespace berth::cli {
namespace {

// Twice a message, for 64-bit values that are narrowed.
constexpr uint64_t kMaxInputFileBytes = 128 * kMiB;

std::pair<std::string, std::string> NameAndPath(const std::string& argument) {
  return absl::StrSplit(argument, absl::MaxSplits('=', 1));
}

}  // namespace

absl::Status LoadCommand(const Arguments& arguments) {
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
  BERTH_ASSIGN_OR_RETURN(const v1::Model model, Client(arguments.endpoint).LoadModel(request));
  return Report(arguments.json, model,
                absl::StrFormat("%s is ready on %s: generation %d, %s\n", arguments.name,
                                absl::StrJoin(model.chips(), ","), model.generation(),
                                FormatBytes(model.memory_bytes())) +
                    NotesOn(model));
}

absl::Status UnloadCommand(const Arguments& arguments) {
  v1::UnloadModelRequest request;
  request.set_name(arguments.name);
  BERTH_ASSIGN_OR_RETURN(const auto response, Client(arguments.endpoint).UnloadModel(request));
  return Report(arguments.json, response,
                arguments.name + " is unloaded, and its memory is free\n");
}

absl::Status ModelsCommand(const Arguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const auto models, Client(arguments.endpoint).ListModels());
  return Report(arguments.json, models, FormatModels(models));
}

absl::Status GenerateCommand(const Arguments& arguments) {
  v1::GenerateRequest request = ToRequest(arguments.request);
  request.set_model(arguments.name);
  GenerationPrinter printer(arguments.json);
  return printer.Finish(Client(arguments.endpoint).Generate(request, [&](const auto& part) {
    printer.Add(part);
    return true;
  }));
}

absl::Status EmbedCommand(const Arguments& arguments) {
  v1::EmbedRequest request;
  request.set_model(arguments.name);
  request.set_text(arguments.text);
  request.set_truncate(arguments.truncate);
  *request.mutable_urgency() = ToUrgency(arguments.request);
  BERTH_ASSIGN_OR_RETURN(const auto response, Client(arguments.endpoint).Embed(request));
  return Report(arguments.json, response, absl::StrJoin(response.embedding(), " ") + "\n");
}

absl::Status InferCommand(const Arguments& arguments) {
  v1::InferRequest request;
  request.set_model(arguments.name);
  *request.mutable_urgency() = ToUrgency(arguments.request);
  for (const std::string& argument : arguments.inputs) {
    const auto [name, path] = NameAndPath(argument);
    BERTH_ASSIGN_OR_RETURN(NpyArray array, ReadNpy(path, kMaxInputFileBytes));
    v1::Tensor& tensor = *request.add_inputs();
    tensor.set_name(name);
    tensor.set_type(array.type);
    tensor.mutable_shape()->Add(array.shape.begin(), array.shape.end());
    tensor.set_data(std::move(array.data));
  }
  for (const std::string& argument : arguments.outputs)
    request.add_outputs(NameAndPath(argument).first);
  BERTH_ASSIGN_OR_RETURN(v1::InferResponse response, Client(arguments.endpoint).Infer(request));

  Table table = {{"OUTPUT", "TYPE", "SHAPE", "FILE"}};
  for (v1::Tensor& tensor : *response.mutable_outputs()) {
    std::vector<std::string> paths;
    for (const std::string& argument : arguments.outputs) {
      const auto [name, path] = NameAndPath(argument);
      if (name != tensor.name()) continue;
      BERTH_RETURN_IF_ERROR(
          WriteNpy(paths.emplace_back(path),
                   {tensor.type(), {tensor.shape().begin(), tensor.shape().end()}, tensor.data()}));
    }
    table.push_back({tensor.name(), tensor.type(), absl::StrJoin(tensor.shape(), ","),
                     absl::StrJoin(paths, " ")});
    if (!paths.empty()) tensor.clear_data();
  }
  return Report(arguments.json, response, FormatTable(table));
}

}  // namespace berth::cli
