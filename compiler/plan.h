// All that can be decided from a model's settings, and so before its weights are downloaded.

#ifndef BERTH_COMPILER_PLAN_H_
#define BERTH_COMPILER_PLAN_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "calbin/decoder.h"
#include "compiler/adapter_import.h"
#include "compiler/embedder_import.h"
#include "compiler/options.h"
#include "compiler/source/model_source.h"
#include "compiler/weights.h"

namespace berth {

struct Plan {
  Model model;
  uint32_t weight_type = 0;  // Of the matrices that keep no type of their own.
  uint32_t context_length = 0;
  std::vector<DecoderShape> shapes;  // One for each program, smallest first.
  std::optional<Embedder> embedder;
  // These two are for a classifier.
  TextSettings classifier_settings;
  std::optional<std::string> task_section;
  std::optional<Adapter> adapter;
  bool keeps_types = false;
  // A GGUF file has them with its settings.
  std::optional<Weights> weights;
};

absl::StatusOr<Plan> MakePlan(ModelSource& source, const CompileOptions& options);

// Fills in `plan.weights`, with any adapter merged, and ties the head.
absl::Status OpenWeights(ModelSource& source, Plan& plan);

}  // namespace berth

#endif  // BERTH_COMPILER_PLAN_H_
