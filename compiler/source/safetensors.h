#ifndef BERTH_COMPILER_SOURCE_SAFETENSORS_H_
#define BERTH_COMPILER_SOURCE_SAFETENSORS_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "compiler/source/checkpoint.h"
#include "compiler/source/model_source.h"

namespace berth {

// Reads the header of one file. Its tensors must cover the file exactly.
absl::StatusOr<Checkpoint> OpenSafetensors(const std::filesystem::path& path);

// Reads the headers of model.safetensors, or of the shards that its index lists. config.json
// may give either file another name.
absl::StatusOr<Checkpoint> OpenSafetensors(ModelSource& source);

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_SAFETENSORS_H_
