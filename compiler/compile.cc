#include "compiler/compile.h"

#include "absl/strings/str_join.h"
#include "base/file.h"
#include "base/status.h"
#include "compiler/backend.h"
#include "compiler/calbin_cache.h"
#include "compiler/compile_checkpoint.h"
#include "compiler/onnx/import.h"
#include "compiler/task_import.h"

namespace berth {
namespace {

namespace fs = std::filesystem;

// A hub id may end in ".onnx" too, so the file must be here.
bool IsOnnx(const std::string& source) {
  return source.ends_with(".onnx") && Exists(source) && !IsFolder(source);
}

absl::Status CompileOnnx(const fs::path& source, const CompileOptions& options,
                         const fs::path& output) {
  if (options.fit_bytes > 0) return Invalid("--fit is for decoders that generate");
  BERTH_ASSIGN_OR_RETURN(ImportedModel model, ImportOnnx(source, options));
  model.task = ImportImageTask(source, options.warn);
  return WriteCalbin(model, options, output);
}

absl::StatusOr<fs::path> CompileOnnxCached(const fs::path& source, const CompileOptions& options) {
  std::string key =
      absl::StrCat(options.weights, options.kv, " ", options.context_length, " ", options.chips,
                   options.assist, " ", absl::StrJoin(options.batches, ","), "\n");
  for (const auto& [input, shape] : options.shapes)
    absl::StrAppend(&key, input, "=", absl::StrJoin(shape, "x"), "\n");
  for (const auto& [dimension, range] : options.ranges)
    absl::StrAppend(&key, dimension, "=", range.least, "..", range.most, "\n");
  BERTH_ASSIGN_OR_RETURN(std::vector<fs::path> files, FilesOfOnnx(source));
  for (const char* settings : {"config.json", "preprocessor_config.json"})
    files.push_back(source.parent_path() / settings);
  for (const fs::path& file : files) key += FingerprintOf(file);
  return CachedCalbin("onnx", key,
                      [&](const fs::path& path) { return CompileOnnx(source, options, path); });
}

}  // namespace

absl::Status Compile(const std::string& source, const CompileOptions& options,
                     const fs::path& output) {
  return IsOnnx(source) ? CompileOnnx(source, options, output)
                        : CompileCheckpoint(source, options, output);
}

absl::StatusOr<manifest::Manifest> Outline(const std::string& source,
                                           const CompileOptions& options) {
  if (!IsOnnx(source)) return OutlineCheckpoint(source, options);
  BERTH_ASSIGN_OR_RETURN(const ImportedModel model, ImportOnnx(source, options));
  return OutlineCalbin(model, options);
}

absl::StatusOr<fs::path> CompileCached(const std::string& source, const CompileOptions& options) {
  return IsOnnx(source) ? CompileOnnxCached(source, options)
                        : CompileCheckpointCached(source, options);
}

}  // namespace berth
