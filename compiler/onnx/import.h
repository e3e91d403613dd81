#ifndef BERTH_COMPILER_ONNX_IMPORT_H_
#define BERTH_COMPILER_ONNX_IMPORT_H_

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/backend.h"
#include "compiler/options.h"

namespace berth {

// Reads an ONNX file, and plans its programs. Faults of its nodes may show only when those are
// built. External data is read when the calbin is written, so it must stay in place until then.
absl::StatusOr<ImportedModel> ImportOnnx(const std::filesystem::path& path,
                                         const CompileOptions& options);

// The file itself, and those of its external data.
absl::StatusOr<std::vector<std::filesystem::path>> FilesOfOnnx(const std::filesystem::path& path);

}  // namespace berth

#endif  // BERTH_COMPILER_ONNX_IMPORT_H_
