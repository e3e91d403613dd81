// The calls of compile.h, for a source that is a Hugging Face folder, a GGUF file or a hub id.
// Tests that need only such models use these, and so do not build the ONNX importer.

#ifndef BERTH_COMPILER_COMPILE_CHECKPOINT_H_
#define BERTH_COMPILER_COMPILE_CHECKPOINT_H_

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/options.h"
#include "proto/manifest.pb.h"

namespace berth {

absl::Status CompileCheckpoint(const std::string& source, const CompileOptions& options,
                               const std::filesystem::path& output);
absl::StatusOr<manifest::Manifest> OutlineCheckpoint(const std::string& source,
                                                     const CompileOptions& options);
absl::StatusOr<std::filesystem::path> CompileCheckpointCached(const std::string& source,
                                                              const CompileOptions& options);

}  // namespace berth

#endif  // BERTH_COMPILER_COMPILE_CHECKPOINT_H_
