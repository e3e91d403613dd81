// run: a runtime inside this process.

#include "base/file.h"
#include "base/npy.h"
#include "base/status.h"
#include "runtime/runtime.h"
#include "server/batch.h"
#include "server/translation.h"
#include "tools/cli/commands.h"
#include "tools/cli/compilation.h"
#include "tools/cli/generation.h"
#include "tools/cli/load_flags.h"
#include "tools/cli/local_runtime.h"
#include "tools/cli/tensor_files.h"

namespace berth::cli {
namespace {

struct RunArguments : CommonArguments {
  std::string source;
  RequestArguments request;
  std::string logits_file;
  PortFiles inputs;
  PortFiles outputs;
  RuntimeOptions runtime;
  CompileOptions compile;
  uint32_t kv_tokens = 0;
  uint64_t expert_budget = 0;
  std::string assist_chip;
  std::optional<uint32_t> most_drafts;
};

constexpr const char* kModel = "model";

// Writes rows as they come, so that a long answer needs no more memory than a short one.
class LogitsFile {
 public:
  explicit LogitsFile(ReplacementFile output) : output_(std::move(output)) {}

  absl::Status Add(const std::vector<float>& row) {
    shape_[1] = row.size();
    return output_.file().WriteAt(kNpyHeaderBytes + shape_[0]++ * AsBytes(row).size(),
                                  AsBytes(row));
  }

  absl::Status Commit() && {
    BERTH_ASSIGN_OR_RETURN(const std::string header, NpyHeader("f32", shape_));
    BERTH_RETURN_IF_ERROR(output_.file().WriteAt(0, AsBytes(header)));
    return std::move(output_).Commit();
  }

 private:
  ReplacementFile output_;
  std::array<uint32_t, 2> shape_{};
};

absl::Status Stream(Answer& answer, GenerationPrinter& printer, std::optional<LogitsFile>& logits) {
  for (bool done = false; !done;) {
    const AnswerPart part = answer.Next();
    BERTH_RETURN_IF_ERROR(part.status);
    if (logits) BERTH_RETURN_IF_ERROR(logits->Add(part.logits));
    printer.Add(ToApi(part, answer));
    done = part.is_last;
  }
  return logits ? std::move(*logits).Commit() : absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Runtime>> StartWithModel(const RunArguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(std::unique_ptr<Runtime> runtime, StartRuntime(arguments.runtime));
  CompileOptions options = arguments.compile;
  options.assist = !arguments.assist_chip.empty();
  BERTH_ASSIGN_OR_RETURN(const auto path, CalbinFor(arguments.source, options));
  BERTH_RETURN_IF_ERROR(runtime->Load({.name = kModel,
                                       .path = path,
                                       .kv_tokens = arguments.kv_tokens,
                                       .expert_budget_bytes = arguments.expert_budget,
                                       .assist_chip = arguments.assist_chip,
                                       .most_drafts = arguments.most_drafts}));
  return runtime;
}

absl::Status RunOnTensors(const RunArguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(std::vector<HostTensor> inputs, ReadInputs(arguments.inputs));
  BERTH_ASSIGN_OR_RETURN(const std::unique_ptr<Runtime> runtime, StartWithModel(arguments));
  BERTH_ASSIGN_OR_RETURN(const ModelSignature signature, runtime->Describe(kModel));
  const auto run = [&](std::span<const HostTensor> row) { return runtime->Infer(kModel, row); };
  const auto create = [&](std::function<void()> wake) {
    return Batch::ForRows(signature, std::move(inputs), run, std::move(wake));
  };
  BERTH_ASSIGN_OR_RETURN(Batch::Result result, AwaitBatch(create, [] { return false; }));
  BERTH_ASSIGN_OR_RETURN(const std::vector<HostTensor> outputs,
                         SelectOutputs(std::move(result.outputs), PortNames(arguments.outputs)));
  v1::InferResponse response;
  AddAll(outputs, response.mutable_outputs());
  return ReportOutputs(arguments.json, std::move(response), arguments.outputs);
}

absl::Status RunCommand(const RunArguments& arguments) {
  if (!arguments.inputs.empty()) return RunOnTensors(arguments);
  BERTH_ASSIGN_OR_RETURN(const v1::GenerateRequest message, ToRequest(arguments.request));
  BERTH_ASSIGN_OR_RETURN(GenerateRequest request, FromApi(message));
  std::optional<LogitsFile> logits;
  if (!arguments.logits_file.empty()) {
    BERTH_ASSIGN_OR_RETURN(ReplacementFile file, ReplacementFile::Create(arguments.logits_file));
    logits.emplace(std::move(file));
    request.wants_logits = true;
  }
  BERTH_ASSIGN_OR_RETURN(const std::unique_ptr<Runtime> runtime, StartWithModel(arguments));
  BERTH_ASSIGN_OR_RETURN(const std::shared_ptr<Answer> answer, runtime->Generate(kModel, request));
  GenerationPrinter printer(arguments.json);
  return printer.Finish(Stream(*answer, printer, logits));
}

}  // namespace

void AddRunCommand(Commands& commands) {
  auto [command, arguments] =
      commands.Add("run", "Run a model in this process, on text or tensors", RunCommand);
  command.Add("SOURCE", arguments.source, kSourceOrCalbinHelp).Required();
  const Flag input = AddInputFlag(AddRequestFlags(command, arguments.request), arguments.inputs);
  AddOutputFlag(command, arguments.outputs).Needs(input);
  command
      .Add("--logits", arguments.logits_file,
           "Write each generated token's logits to this .npy file")
      .Label("FILE")
      .Excludes(input);
  AddDriverFlag(command, arguments.runtime);
  AddThreadsFlag(command, arguments.runtime);
  AddWeightCacheFlag(command, arguments.runtime);
  AddCompileFlags(command, arguments.compile);
  AddPartitionFlags(command, arguments.compile);
  AddKvTokensFlag(command, arguments.kv_tokens);
  AddExpertBudgetFlag(command, arguments.expert_budget);
  AddAssistFlag(command, arguments.assist_chip);
  AddSpeculateFlag(command, arguments.most_drafts);
}

}  // namespace berth::cli
