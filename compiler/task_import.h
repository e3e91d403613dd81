// A classifier's labels and scoring, from the files that transformers and sentence-transformers
// save beside its weights.

#ifndef BERTH_COMPILER_TASK_IMPORT_H_
#define BERTH_COMPILER_TASK_IMPORT_H_

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/source/model_source.h"

namespace berth {

// The task section of a model that classifies texts or their tokens. A setting that would change a
// score and is not implemented is refused by name.
absl::StatusOr<std::string> ImportTask(ModelSource& source);

// The task section of an ONNX file whose folder has the config.json and preprocessor_config.json of
// an image classifier, and else null. The model is still of use without one, so a setting that is
// wrong or not implemented gives null too, and is named in a warning.
std::optional<std::string> ImportImageTask(const std::filesystem::path& onnx_file,
                                           const WarningHandler& warn);

}  // namespace berth

#endif  // BERTH_COMPILER_TASK_IMPORT_H_
