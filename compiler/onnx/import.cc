#include "compiler/onnx/import.h"

#include <algorithm>
#include <memory>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/utf8.h"
#include "compiler/onnx/buckets.h"
#include "compiler/onnx/passes/passes.h"
#include "compiler/onnx/translate.h"

namespace berth {
namespace onnx_import {
namespace {

// Those that do the same whatever the inputs' sizes, so that graphs can be compared after them.
std::vector<Pass> RecognizingPasses() {
  return {{"fold", FoldConstants},
          {"activations", RecognizeActivations},
          {"norms", RecognizeNorms},
          {"attention", RecognizeAttention},
          {"fold", FoldConstants}};
}

std::vector<Pass> AllPasses() {
  std::vector<Pass> passes = RecognizingPasses();
  passes.insert(passes.end(),
                {{"layout", CancelTransposes}, {"fuse", FuseEpilogues}, {"fold", FoldConstants}});
  return passes;
}

absl::StatusOr<uint32_t> WeightTypeOf(const CompileOptions& options) {
  if (options.weights.empty() || options.weights == "f32") return BERTH_TYPE_F32;
  if (options.weights == "bf16") return BERTH_TYPE_BF16;
  if (options.weights == "q8") return BERTH_TYPE_Q8_0;
  return Invalid("an ONNX model's --weights are f32, bf16 or q8, not ", Quoted(options.weights));
}

absl::Status CheckOptions(const CompileOptions& options) {
  if (options.chips > 1 || options.assist)
    return Unimplemented(
        "an ONNX model runs on one chip, so it takes neither --chips nor --assist");
  if (options.context_length != 0)
    return Invalid("an ONNX model takes --range or --shape in place of --context");
  if (std::ranges::any_of(options.batches, [](uint32_t n) { return n < 1 || n > kMaxDecodeBatch; }))
    return Invalid("a batch must be from 1 to ", kMaxDecodeBatch);
  return absl::OkStatus();
}

struct Plan {
  absl::StatusOr<Graph> Import(const Bucket& bucket, uint32_t lanes) const {
    BERTH_ASSIGN_OR_RETURN(Graph graph,
                           Translate(model, dimensions.ShapesFor(bucket.sizes, lanes)));
    graph.name = "run";
    for (const auto& [name, size] : bucket.sizes) absl::StrAppend(&graph.name, "_", size);
    if (lanes > 1) absl::StrAppend(&graph.name, "_b", lanes);
    for (size_t i = 0; i < bucket.padded_axes.size(); ++i) {
      GraphPort& port =
          i < graph.inputs.size() ? graph.inputs[i] : graph.outputs[i - graph.inputs.size()];
      if (const std::optional<uint32_t> axis = bucket.padded_axes[i])
        port.port.set_padded_axis(*axis);
    }
    return graph;
  }

  absl::StatusOr<std::vector<ProgramGraphs>> BuildPrograms(const CompileOptions& options) const {
    const std::vector<Pass> passes = AllPasses();
    std::vector<ProgramGraphs> programs;
    for (const Bucket& bucket : buckets.buckets) {
      BERTH_ASSIGN_OR_RETURN(const Graph single, Import(bucket, 1));
      manifest::Batch batch;
      batch.set_program(programs.size());
      BERTH_ASSIGN_OR_RETURN(programs.emplace_back().graph,
                             RunPasses(single, passes, weight_type, options));
      for (const uint32_t lanes : buckets.lanes) {
        const std::string label = absl::StrCat("with a --batch of ", lanes);
        BERTH_ASSIGN_OR_RETURN(Graph wide, Annotate(Import(bucket, lanes), label));
        BERTH_RETURN_IF_ERROR(Annotate(CheckLaneShapes(single, wide, lanes), label));
        BERTH_ASSIGN_OR_RETURN(wide, RunPasses(std::move(wide), passes, weight_type, options));
        batch.set_lanes(lanes);
        programs.push_back({std::move(wide), batch});
      }
    }
    return programs;
  }

  OnnxModel model;
  uint32_t weight_type = BERTH_TYPE_F32;
  Dimensions dimensions;
  BucketPlan buckets;
};

absl::StatusOr<Plan> MakePlan(const std::filesystem::path& path, const CompileOptions& options) {
  Plan plan;
  BERTH_RETURN_IF_ERROR(CheckOptions(options));
  BERTH_ASSIGN_OR_RETURN(plan.weight_type, WeightTypeOf(options));
  BERTH_ASSIGN_OR_RETURN(plan.model, OnnxModel::Read(path));
  BERTH_ASSIGN_OR_RETURN(plan.dimensions, Dimensions::Resolve(plan.model.graph().inputs, options));
  const auto graph_for = [&](const std::vector<Shape>& shapes) -> absl::StatusOr<Graph> {
    BERTH_ASSIGN_OR_RETURN(Graph graph, Translate(plan.model, shapes));
    for (const Pass& pass : RecognizingPasses()) {
      BERTH_ASSIGN_OR_RETURN(graph, pass.run(std::move(graph)));
    }
    return graph;
  };
  BERTH_ASSIGN_OR_RETURN(plan.buckets, PlanBuckets(plan.dimensions, options.batches, graph_for));
  return plan;
}

}  // namespace
}  // namespace onnx_import

absl::StatusOr<ImportedModel> ImportOnnx(const std::filesystem::path& path,
                                         const CompileOptions& options) {
  BERTH_ASSIGN_OR_RETURN(onnx_import::Plan made, onnx_import::MakePlan(path, options));
  const auto plan = std::make_shared<const onnx_import::Plan>(std::move(made));
  for (const std::string& note : plan->buckets.notes) options.report(note);
  return ImportedModel{
      .build_programs = [plan](const CompileOptions& own) { return plan->BuildPrograms(own); },
      .weight_type = plan->weight_type,
      .properties = {{"family", "onnx"},
                     {"weights", options.weights.empty() ? "f32" : options.weights}}};
}

absl::StatusOr<std::vector<std::filesystem::path>> FilesOfOnnx(const std::filesystem::path& path) {
  BERTH_ASSIGN_OR_RETURN(const auto model, onnx_import::OnnxModel::Read(path));
  std::vector files = {path};
  files.insert(files.end(), model.external_files().begin(), model.external_files().end());
  return files;
}

}  // namespace berth
