#include "compiler/transformer_programs.h"

#include <algorithm>
#include <array>

#include "base/status.h"
#include "compiler/families/layers.h"
#include "compiler/passes/passes.h"

namespace berth {
namespace {

// A helper takes one of so many parts of each feed-forward network, or two, or any number up to
// all.
constexpr uint32_t kAssistParts = 4;

// With a `share`, the graph is an assist's.
std::vector<Pass> PassesFor(const CompileOptions& options, uint32_t share) {
  const uint32_t chips = options.chips;
  std::vector<Pass> passes = {{"fuse-residuals", FuseResiduals}, {"hoist-picks", HoistPicks}};
  const auto add = [&](std::string_view name, auto pass, auto... settings) {
    passes.push_back({name, [=](Graph graph) { return pass(std::move(graph), settings...); }});
  };
  if (chips > 1 && options.parallel == "pipeline") {
    add("split-into-stages", SplitIntoStages, chips);
  } else if (chips > 1) {
    add("shard", Shard, chips, options.parallel == "expert");
    add("fuse-all-reduces", FuseAllReduces);
  }
  add("expand-attention", ExpandAttention);
  if (share > 0) add("share-with-helper", ShareWithHelper, kAssistParts, share);
  add("expand-feed-forward", ExpandFeedForward, options.assist ? kAssistParts : 1);
  return passes;
}

absl::StatusOr<Graph> BuildGraph(const Plan& plan, const CompileOptions& options,
                                 DecoderShape shape, uint32_t share) {
  BERTH_ASSIGN_OR_RETURN(
      Graph graph, BuildProgram(plan.model, {shape.lanes, shape.tokens, plan.context_length}));
  if (share > 0) absl::StrAppend(&graph.name, "_assist_", 100 * share / kAssistParts);
  return RunPasses(std::move(graph), PassesFor(options, share), plan.weight_type, options);
}

// Only the golden's page may be written, so the rows are that page's tokens over and over.
std::map<std::string, std::vector<int32_t>> TrialInputs(std::span<const int32_t> prompt,
                                                        uint32_t rows) {
  std::map<std::string, std::vector<int32_t>> inputs = {
      {"row_count", {static_cast<int32_t>(rows)}},
      {"picks", {static_cast<int32_t>(rows - kPageLength + prompt.size() - 1)}},
      {"pick_count", {1}}};
  for (uint32_t row = 0; row < rows; ++row) {
    inputs["tokens"].push_back(prompt[row % kPageLength % prompt.size()]);
    inputs["positions"].push_back(static_cast<int32_t>(row % kPageLength));
  }
  return inputs;
}

// Each in the first program that is large enough, which is the smallest.
std::vector<GoldenInput> DecoderSteps(const manifest::Manifest& manifest,
                                      std::span<const int32_t> tokens) {
  constexpr std::array<int32_t, 1> kPages = {0};
  const size_t prompt = tokens.size() - 1;
  std::vector<GoldenInput> steps;
  for (const LaneInput& lane : {LaneInput{tokens.first(prompt), 0, kPages},
                                LaneInput{tokens.last(1), static_cast<int32_t>(prompt), kPages}}) {
    int index = 0;
    while (DecoderProgram::Find(manifest, index)->shape().tokens < lane.tokens.size()) ++index;
    steps.push_back({index, std::vector<std::byte>(manifest.programs(index).input_bytes())});
    DecoderProgram::Find(manifest, index)->WriteInput({&lane, 1}, steps.back().input);
  }
  return steps;
}

std::vector<GoldenInput> EncoderSteps(const manifest::Manifest& manifest,
                                      std::span<const int32_t> tokens) {
  const manifest::Program& program = manifest.programs(0);
  std::vector<std::byte> input(program.input_bytes());
  const auto port = [&](int index) {
    return MutableViewAs<int32_t>(std::span(input).subspan(program.inputs(index).offset())).begin();
  };
  std::ranges::copy(tokens, port(0));
  std::fill_n(port(1), tokens.size(), 1);  // The mask.
  return {{0, std::move(input)}};
}

}  // namespace

absl::Status CheckSplits(const Plan& plan, const CompileOptions& options) {
  if (options.chips < 1) return Invalid("a model needs a chip");
  if (options.chips > 1 && options.parallel == "pipeline" && plan.model.is_encoder)
    return Invalid("an encoder is not split as a pipeline. Use --parallel tensor.");
  CompileOptions quiet = options;
  quiet.dump.clear();
  quiet.assist = false;
  BERTH_RETURN_IF_ERROR(BuildGraph(plan, quiet, plan.shapes[0], 0).status());
  if (!options.assist) return absl::OkStatus();
  const absl::Status status = plan.model.task != Model::Task::kNextToken
                                  ? Invalid("it is for the prompts of decoders that generate")
                              : options.chips > 1 ? Invalid("it is for a model on one chip")
                              : plan.context_length < kPageLength
                                  ? Invalid("the context is too short for it to pay")
                                  : BuildGraph(plan, quiet, plan.shapes.back(), 1).status();
  return Annotate(status, "--assist does not apply");
}

absl::StatusOr<std::vector<ProgramGraphs>> BuildPrograms(const Plan& plan,
                                                         const CompileOptions& options,
                                                         std::span<const int32_t> golden_tokens) {
  std::vector<ProgramGraphs> programs;
  for (const DecoderShape shape : plan.shapes) {
    ProgramGraphs& program = programs.emplace_back();
    BERTH_ASSIGN_OR_RETURN(program.graph, BuildGraph(plan, options, shape, 0));
    if (!plan.model.is_encoder || shape.lanes == 1) continue;
    const auto single = std::ranges::find(plan.shapes, shape.tokens, &DecoderShape::tokens);
    program.batch.emplace().set_program(single - plan.shapes.begin());
    program.batch->set_lanes(shape.lanes);
  }
  // The last program is the largest prefill.
  const uint32_t rows = plan.shapes.back().tokens;
  for (uint32_t share = 1; options.assist && share <= kAssistParts; ++share) {
    AssistGraph& assist = programs.back().assists.emplace_back();
    BERTH_ASSIGN_OR_RETURN(assist.graph, BuildGraph(plan, options, plan.shapes.back(), share));
    assist.percent = 100 * share / kAssistParts;
    assist.least_rows = rows * 3 / 4;
    if (!golden_tokens.empty())
      assist.trial = TrialInputs(golden_tokens.first(golden_tokens.size() - 1), rows);
  }
  return programs;
}

std::vector<GoldenInput> GoldenInputsOf(const manifest::Manifest& manifest,
                                        std::span<const int32_t> tokens) {
  return manifest.has_decoder() ? DecoderSteps(manifest, tokens) : EncoderSteps(manifest, tokens);
}

}  // namespace berth
