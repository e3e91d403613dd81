// run: a runtime inside this process.

#include "base/file.h"
#include "base/npy.h"
#include "base/status.h"
#include "runtime/runtime.h"
#include "server/translation.h"
#include "tools/cli/commands.h"
#include "tools/cli/compilation.h"
#include "tools/cli/generation.h"
#include "tools/cli/load_flags.h"
#include "tools/cli/local_runtime.h"

namespace berth::cli {
namespace {

struct RunArguments : CommonArguments {
  std::string source;
  RequestArguments request;
  std::string logits_file;
  RuntimeOptions runtime;
  CompileOptions compile;
  uint32_t kv_tokens = 0;
  uint64_t expert_budget = 0;
  std::string assist_chip;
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

absl::Status RunCommand(const RunArguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const v1::GenerateRequest message, ToRequest(arguments.request));
  BERTH_ASSIGN_OR_RETURN(GenerateRequest request, FromApi(message));
  std::optional<LogitsFile> logits;
  if (!arguments.logits_file.empty()) {
    BERTH_ASSIGN_OR_RETURN(ReplacementFile file, ReplacementFile::Create(arguments.logits_file));
    logits.emplace(std::move(file));
    request.wants_logits = true;
  }
  BERTH_ASSIGN_OR_RETURN(const std::unique_ptr<Runtime> runtime, StartRuntime(arguments.runtime));
  CompileOptions options = arguments.compile;
  options.assist = !arguments.assist_chip.empty();
  BERTH_ASSIGN_OR_RETURN(const auto path, CalbinFor(arguments.source, options));
  BERTH_RETURN_IF_ERROR(runtime->Load({.name = kModel,
                                       .path = path,
                                       .kv_tokens = arguments.kv_tokens,
                                       .expert_budget_bytes = arguments.expert_budget,
                                       .assist_chip = arguments.assist_chip}));
  BERTH_ASSIGN_OR_RETURN(const std::shared_ptr<Answer> answer, runtime->Generate(kModel, request));
  GenerationPrinter printer(arguments.json);
  return printer.Finish(Stream(*answer, printer, logits));
}

}  // namespace

void AddRunCommand(Commands& commands) {
  auto [command, arguments] = commands.Add("run", "Generate text in this process", RunCommand);
  command.Add("SOURCE", arguments.source, kSourceOrCalbinHelp).Required();
  AddRequestFlags(command, arguments.request);
  command
      .Add("--logits", arguments.logits_file,
           "Write each generated token's logits to this .npy file")
      .Label("FILE");
  AddDriverFlag(command, arguments.runtime);
  AddThreadsFlag(command, arguments.runtime);
  AddCompileFlags(command, arguments.compile);
  AddPartitionFlags(command, arguments.compile);
  AddKvTokensFlag(command, arguments.kv_tokens);
  AddExpertBudgetFlag(command, arguments.expert_budget);
  AddAssistFlag(command, arguments.assist_chip);
}

}  // namespace berth::cli
