// What the commands that compile a model share.

#ifndef BERTH_TOOLS_CLI_COMPILATION_H_
#define BERTH_TOOLS_CLI_COMPILATION_H_

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/compile.h"
#include "tools/cli/command_line.h"

namespace berth::cli {

// The help of a SOURCE argument, and of one that may also be a calbin.
inline constexpr const char* kSourceHelp =
    "A Hugging Face folder, a GGUF or ONNX file, or a hub id with or without :Q4_K_M";
inline constexpr const char* kSourceOrCalbinHelp =
    "A calbin, a Hugging Face folder, a GGUF or ONNX file, or a hub id";

// --revision.
void AddRevisionFlag(Command command, std::string& revision);
// --weights, --context, --revision, --shape and --range.
void AddCompileFlags(Command command, CompileOptions& options);
// --batch.
Flag AddBatchFlag(Command command, CompileOptions& options);
// --chips and --parallel.
void AddPartitionFlags(Command command, CompileOptions& options);

// Whether `source` is to be taken for a calbin: it is a file, but not GGUF.
bool IsCompiled(const std::string& source);

// The path of a calbin: `source` itself if it is one, or else its compiled form in the user's
// cache.
absl::StatusOr<std::filesystem::path> CalbinFor(const std::string& source, CompileOptions options);

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_COMPILATION_H_
