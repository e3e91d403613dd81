#include "compiler/transformer_programs.h"

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "base/status.h"
#include "calbin/state_groups.h"
#include "compiler/families/layers.h"
#include "compiler/passes/passes.h"

namespace berth {
namespace {

// A helper takes one of so many parts of each feed-forward network, or two, or any number up to
// all.
constexpr uint32_t kAssistParts = 4;

// With fewer rows or chips, a second exchange over the links costs more than it saves.
constexpr uint32_t kLeastExchangedRows = 64;
constexpr uint32_t kLeastExchangingChips = 4;

bool IsBySequence(const CompileOptions& options) {
  return options.chips > 1 && options.parallel == "sequence";
}

// With a `share`, the graph is an assist's. With `splits_rows`, it is one chip's share of the rows.
std::vector<Pass> PassesFor(const CompileOptions& options, uint32_t share, bool splits_rows) {
  const uint32_t chips = options.chips;
  std::vector<Pass> passes = {{"fuse-residuals", FuseResiduals}, {"hoist-picks", HoistPicks}};
  const auto add = [&](std::string_view name, auto pass, auto... settings) {
    passes.push_back({name, [=](Graph graph) { return pass(std::move(graph), settings...); }});
  };
  if (chips > 1 && options.parallel == "pipeline") {
    add("split-into-stages", SplitIntoStages, chips);
  } else if (chips > 1 && !IsBySequence(options)) {
    add("shard", Shard, chips, options.parallel == "expert");
    if (options.parallel == "expert" && chips >= kLeastExchangingChips)
      add("exchange-sums", ExchangeSums, chips, kLeastExchangedRows);
    add("fuse-all-reduces", FuseAllReduces);
  }
  add("expand-attention", ExpandAttention);
  if (IsBySequence(options)) add("split-sequence", SplitSequence, chips, splits_rows);
  if (share > 0) add("share-with-helper", ShareWithHelper, kAssistParts, share);
  add("expand-feed-forward", ExpandFeedForward, options.assist ? kAssistParts : 1);
  return passes;
}

absl::StatusOr<Graph> BuildGraph(const Plan& plan, const CompileOptions& options,
                                 DecoderShape shape, uint32_t share) {
  const bool splits_rows = IsBySequence(options) && shape.tokens >= kLeastExchangedRows &&
                           shape.tokens % options.chips == 0;
  const uint32_t tokens = splits_rows ? shape.tokens / options.chips : shape.tokens;
  BERTH_ASSIGN_OR_RETURN(Graph graph,
                         BuildProgram(plan.model, {shape.lanes, tokens, plan.context_length}));
  if (splits_rows) graph.name = absl::StrCat("prefill_", shape.tokens);
  if (share > 0) absl::StrAppend(&graph.name, "_assist_", 100 * share / kAssistParts);
  return RunPasses(std::move(graph), PassesFor(options, share, splits_rows), plan.weight_type,
                   options);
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

// In the first program that is large enough, which is the smallest.
GoldenInput DecoderStep(const manifest::Manifest& manifest, const LaneInput& lane) {
  int index = 0;
  while (DecoderProgram::Find(manifest, index)->shape().tokens < lane.tokens.size()) ++index;
  GoldenInput step = {index, std::vector<std::byte>(manifest.programs(index).input_bytes())};
  DecoderProgram::Find(manifest, index)->WriteInput({&lane, 1}, step.input);
  return step;
}

// Goes on from the golden, with a few tokens at each place where a driver could go wrong: across
// the end of a page, where the first tokens leave the window, and where their whole page has. The
// reference kernels would take minutes for all tokens in between, so those are left as zeros.
class LongGolden {
 public:
  LongGolden(const manifest::Manifest& manifest, std::vector<GoldenInput>& steps)
      : manifest_(manifest), steps_(steps) {}

  void Add(std::span<const int32_t> tokens) {
    const manifest::Decoder& decoder = manifest_.decoder();
    const uint32_t page = decoder.page_length();
    uint32_t window = 0;
    for (const manifest::StateGroup& group : decoder.state_groups())
      window = std::max(window, group.window());
    if (!AddStep(tokens.first(4), page - 2, {0, 1})) return;
    const uint32_t edge = std::max(window + 1, page + 2);
    if (!decoder.state_groups().empty()) AddStep(tokens.last(2), edge, {1, 2});
    // It reads slot 1 again, as a sequence does that goes on from a checkpoint.
    AddStep(tokens.first(1), std::min(edge + (window > 0 ? page : 2), decoder.context_length() - 1),
            {1, 3});
  }

 private:
  // Returns false if it is past the context.
  bool AddStep(std::span<const int32_t> tokens, uint32_t first, const std::vector<int32_t>& slots) {
    constexpr int32_t kZeros = 1;  // A page that nothing writes.
    const manifest::Decoder& decoder = manifest_.decoder();
    const size_t end = first + tokens.size();
    if (end > decoder.context_length()) return false;
    pages_.resize(
        std::max<size_t>(pages_.size(), DivideRoundingUp<size_t>(end, decoder.page_length())),
        kZeros);
    for (size_t position = first; position < end; ++position) {
      int32_t& page = pages_[position / decoder.page_length()];
      if (page == kZeros) page = --last_page_;
    }
    FixedTables tables(manifest_, kLongGoldenPages, /*tokens=*/0);
    std::ranges::fill(tables.tables, pages_);
    for (size_t i = 1; const manifest::StateGroup& group : decoder.state_groups()) {
      if (group.is_recurrent()) tables.tables[i] = slots;
      ++i;
    }
    steps_.push_back(DecoderStep(manifest_, tables.Lane(tokens, first)));
    return steps_.back().is_long = true;
  }

  const manifest::Manifest& manifest_;
  std::vector<GoldenInput>& steps_;
  std::vector<int32_t> pages_ = {0};
  int32_t last_page_ = kLongGoldenPages;
};

std::vector<GoldenInput> DecoderSteps(const manifest::Manifest& manifest,
                                      std::span<const int32_t> tokens) {
  const FixedTables tables(manifest, kGoldenPages, tokens.size());
  const size_t prompt = tokens.size() - 1;
  std::vector<GoldenInput> steps = {DecoderStep(manifest, tables.Lane(tokens.first(prompt), 0)),
                                    DecoderStep(manifest, tables.Lane(tokens.last(1), prompt))};
  if (prompt >= 4) LongGolden(manifest, steps).Add(tokens);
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
  if (IsBySequence(options) && plan.model.is_encoder)
    return Invalid("an encoder is not split by sequence. Use --parallel tensor.");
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
