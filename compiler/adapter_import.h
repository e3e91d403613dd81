#ifndef BERTH_COMPILER_ADAPTER_IMPORT_H_
#define BERTH_COMPILER_ADAPTER_IMPORT_H_

#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "compiler/families/model.h"
#include "compiler/source/checkpoint.h"
#include "compiler/source/model_source.h"

namespace berth {

// A LoRA or DoRA adapter as peft saves it: adapter_config.json and adapter_model.safetensors.
class Adapter {
 public:
  static constexpr const char* kWeightsFile = "adapter_model.safetensors";

  // Null if the model has none. It refuses by name any other kind of adapter, and any setting that
  // cannot be merged. It reads no weights, but opens the base model if the source lacks its own.
  static absl::StatusOr<std::optional<Adapter>> Open(ModelSource& source);

  // The base model's tensors, with the adapter's updates attached and its whole tensors in the
  // place of theirs. Nothing is computed until a tensor is read. Fails if one of the adapter's
  // tensors has no place in `model`.
  absl::StatusOr<Checkpoint> OpenMerged(ModelSource& source, const Model& model) const;

 private:
  explicit Adapter(Json config) : config_(std::move(config)) {}

  Json config_;
};

}  // namespace berth

#endif  // BERTH_COMPILER_ADAPTER_IMPORT_H_
