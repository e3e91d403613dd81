#include "tools/cli/compilation.h"

#include "base/file.h"
#include "compiler/source/gguf.h"
#include "tools/cli/terminal.h"

namespace berth::cli {

void AddRevisionFlag(Command command, std::string& revision) {
  command
      .Add("--revision", revision,
           "The branch, tag or commit of a model on the hub (default: main)")
      .Label("REV");
}

void AddCompileFlags(Command command, CompileOptions& options) {
  command
      .Add("--weights", options.weights,
           "How to store a source's weights (default: a GGUF file's own, f32 for an embedder, "
           "else q8)")
      .OneOf({"f32", "f16", "bf16", "q8", "q4"});
  command
      .Add("--context", options.context_length,
           "The most tokens in a sequence (default: the model's, up to 8192)")
      .Between(2, UINT32_MAX);
  AddRevisionFlag(command, options.revision);
}

void AddBatchFlag(Command command, CompileOptions& options) {
  command
      .AddList("--batch", options.batches,
               "The batch sizes of the model's programs (default: 1,4,8,16)")
      .Between(1, kMaxDecodeBatch);
}

void AddPartitionFlags(Command command, CompileOptions& options) {
  command.Add("--chips", options.chips, "How many chips to split the model over")
      .Between(1, 64)
      .ShowDefault();
  command.Add("--parallel", options.parallel, "How to split the model")
      .OneOf(std::vector<std::string>(kPartitionNames.begin(), kPartitionNames.end()))
      .ShowDefault();
}

bool IsCompiled(const std::string& source) {
  return Exists(source) && !IsFolder(source) && !Gguf::HasMagic(source);
}

absl::StatusOr<std::filesystem::path> CalbinFor(const std::string& source, CompileOptions options) {
  if (IsCompiled(source)) return source;
  options.progress = NewProgressBar();
  options.warn = PrintWarning;
  return CompileCached(source, options);
}

}  // namespace berth::cli
