#ifndef BERTH_COMPILER_SOURCE_SAFETENSORS_H_
#define BERTH_COMPILER_SOURCE_SAFETENSORS_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file.h"
#include "compiler/source/model_source.h"

namespace berth {

// A tensor in a checkpoint. Its bytes are known to lie inside the file.
struct StoredTensor {
  // Converts the elements from `first` on, which must exist. Fails if the type is
  // not f32, f16 or bf16.
  absl::Status Read(uint64_t first, std::span<float> out) const;

  std::shared_ptr<const File> file;
  std::string name;
  std::string dtype;
  std::vector<uint64_t> shape;
  uint64_t offset = 0;
};

// By name.
using Checkpoint = std::map<std::string, StoredTensor>;

// Reads the header of one file.
absl::StatusOr<Checkpoint> OpenSafetensors(const std::filesystem::path& path);

// Reads the headers of model.safetensors, or of the shards that its index lists.
absl::StatusOr<Checkpoint> OpenCheckpoint(ModelSource& source);

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_SAFETENSORS_H_
