#include "compiler/plan.h"

#include <algorithm>
#include <set>

#include "base/status.h"
#include "base/utf8.h"
#include "compiler/families/families.h"
#include "compiler/gguf_import.h"
#include "compiler/source/safetensors.h"
#include "compiler/task_import.h"
#include "compiler/transformer_programs.h"
#include "kernels/encoding.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// The largest bounds how long a prompt can keep a chip from other sequences.
constexpr std::array<uint32_t, 5> kPrefillLengths = {16, 64, 256, 512, 1024};
constexpr uint32_t kShortestEncoding = 16;
// A batch of more rows is no faster for each row, and keeps the chip for longer.
constexpr uint32_t kMostEncoderRows = 512;
constexpr size_t kMaxBatchSizes = 16;

// Each length alone, and then in each batch that is not too large.
std::vector<DecoderShape> EncoderShapes(uint32_t context, const std::set<uint32_t>& batches) {
  std::vector<DecoderShape> shapes;
  for (uint32_t tokens = kShortestEncoding; tokens < context; tokens *= 2)
    shapes.push_back({.tokens = tokens});
  shapes.push_back({.tokens = context});
  for (const DecoderShape single : std::vector(shapes)) {
    for (const uint32_t lanes : batches) {
      if (lanes > 1 && lanes * single.tokens <= kMostEncoderRows)
        shapes.push_back({lanes, single.tokens});
    }
  }
  return shapes;
}

absl::StatusOr<std::vector<DecoderShape>> ChooseShapes(const Plan& plan,
                                                       const CompileOptions& options) {
  const uint32_t context = plan.context_length;
  const std::set<uint32_t> batches(options.batches.begin(), options.batches.end());
  if (batches.empty() || batches.size() > kMaxBatchSizes || *batches.begin() < 1 ||
      *batches.rbegin() > kMaxDecodeBatch) {
    return Invalid("there must be 1 to ", kMaxBatchSizes, " batch sizes, each from 1 to ",
                   kMaxDecodeBatch);
  }
  if (plan.model.is_encoder) return EncoderShapes(context, batches);
  std::vector<DecoderShape> shapes;
  // An embedder decodes only the last token of a text that prefill has left over.
  for (const uint32_t lanes : plan.model.task == Model::Task::kNextToken ? batches : std::set{1U})
    shapes.push_back({.lanes = lanes});
  for (const uint32_t tokens : kPrefillLengths) {
    if (tokens > options.longest_chunk) break;
    shapes.push_back({.tokens = tokens});
    if (tokens >= context) return shapes;
  }
  // Each chip takes as many rows as one would alone.
  if (options.parallel == "sequence" && options.chips > 1)
    shapes.push_back({.tokens = options.longest_chunk * options.chips});
  return shapes;
}

absl::Status DescribeFolder(ModelSource& source, Plan& plan) {
  BERTH_ASSIGN_OR_RETURN(const Json config, source.RequireJson("config.json"));
  BERTH_ASSIGN_OR_RETURN(plan.model, DescribeModel(config));
  BERTH_ASSIGN_OR_RETURN(plan.adapter, Adapter::Open(source));
  BERTH_ASSIGN_OR_RETURN(plan.embedder, ImportEmbedder(source, config, plan.model));
  if (plan.embedder) SetPooling(plan.embedder->pooling, plan.model);
  if (plan.model.is_classifier()) {
    BERTH_ASSIGN_OR_RETURN(plan.classifier_settings, ImportClassifierSettings(source));
    BERTH_ASSIGN_OR_RETURN(plan.task_section, ImportTask(source));
  }
  for (const std::string& warning : plan.model.warnings)
    source.Warn(absl::StrCat(Quoted(source.name()), ": ", warning));
  if (config["auto_map"].present()) {
    source.Warn(absl::StrCat(Quoted(source.name()),
                             " names code of its own under auto_map in config.json. Berth never "
                             "runs a model's code, and takes it for a plain ",
                             plan.model.family, " model."));
  }
  return absl::OkStatus();
}

absl::Status DescribeGguf(ModelSource& source, Plan& plan) {
  BERTH_ASSIGN_OR_RETURN(ImportedGguf imported, ImportGguf(source));
  plan.model = std::move(imported.model);
  return plan.weights.emplace(std::move(imported.checkpoint), plan.model).TieHead(plan.model);
}

absl::StatusOr<uint32_t> ChooseType(const std::string& asked, Plan& plan) {
  if (!asked.empty()) plan.model.kept_expert_type = 0;
  plan.keeps_types = asked.empty() && plan.weights;
  if (plan.keeps_types) return plan.weights->KeepTypes(plan.model);
  const std::string name = !asked.empty()                               ? asked
                           : plan.model.task == Model::Task::kNextToken ? "q8"
                                                                        : "f32";
  const auto type = std::ranges::find(ElementTypes(), name, &ElementType::name);
  if (type != ElementTypes().end() && CanEncode(type->id)) return type->id;
  return Invalid("the weights must be f32, f16, bf16, q8 or q4, not ", Quoted(name));
}

}  // namespace

absl::StatusOr<Plan> MakePlan(ModelSource& source, const CompileOptions& options) {
  if (std::ranges::count(kPartitionNames, options.parallel) == 0)
    return Unimplemented("Berth splits a model by tensor, pipeline, expert or sequence, not by ",
                         Quoted(options.parallel));
  if (!options.shapes.empty() || !options.ranges.empty())
    return Invalid("--shape and --range are for ONNX files. Use --context for this model.");
  Plan plan;
  BERTH_RETURN_IF_ERROR((source.is_gguf() ? DescribeGguf : DescribeFolder)(source, plan));
  BERTH_ASSIGN_OR_RETURN(plan.weight_type, ChooseType(options.weights, plan));

  const uint32_t longest = std::min(plan.model.max_positions, kMaxContextLength);
  const uint32_t exact = plan.model.exact_context;
  uint32_t usual = exact > 0 ? std::min(exact, kDefaultContextLimit) : kDefaultContextLimit;
  // A decoder keeps a KV cache for its whole context, so the usual limit holds for it too.
  const TextSettings& text =
      plan.embedder ? plan.embedder->text_settings : plan.classifier_settings;
  if (const uint32_t own = text.max_tokens; own > 0)
    usual = plan.model.is_encoder ? own : std::min(own, usual);
  const uint32_t context =
      options.context_length > 0 ? options.context_length : std::min(longest, usual);
  if (context < 2 || context > longest) {
    return Invalid("the context must be 2 to ", longest, " tokens for this model, not ", context);
  }
  if (exact > 0 && context > exact) {
    source.Warn(
        absl::StrCat("with a context over ", exact,
                     ", every text gets the model's rotary settings "
                     "for long texts. transformers uses others until a text is that long."));
  }
  plan.context_length = context;
  BERTH_ASSIGN_OR_RETURN(plan.shapes, ChooseShapes(plan, options));
  BERTH_RETURN_IF_ERROR(CheckSplits(plan, options));
  return plan;
}

absl::Status OpenWeights(ModelSource& source, Plan& plan) {
  if (plan.weights) return absl::OkStatus();
  BERTH_ASSIGN_OR_RETURN(Checkpoint checkpoint, plan.adapter
                                                    ? plan.adapter->OpenMerged(source, plan.model)
                                                    : OpenSafetensors(source));
  return plan.weights.emplace(std::move(checkpoint), plan.model).TieHead(plan.model);
}

}  // namespace berth
