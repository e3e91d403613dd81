#include "compiler/compile_checkpoint.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "calbin/writer.h"
#include "compiler/backend.h"
#include "compiler/calbin_cache.h"
#include "compiler/families/layers.h"
#include "compiler/fit.h"
#include "compiler/plan.h"
#include "compiler/source/safetensors.h"
#include "compiler/text_import.h"
#include "compiler/tokenizer_import.h"
#include "compiler/transformer_programs.h"
#include "kernels/tensor.h"
#include "text/tokenizer.h"

namespace berth {
namespace {

namespace fs = std::filesystem;

constexpr size_t kGoldenTokens = 5;

// Real words where there is a tokenizer: on nonsense, a model is at its most
// sensitive to rounding.
absl::StatusOr<std::vector<int32_t>> GoldenTokens(const text_model::TextModel& text,
                                                  const Plan& plan) {
  const size_t count = std::min<size_t>(kGoldenTokens, plan.context_length);
  std::vector<int32_t> tokens;
  if (text.has_tokenizer()) {
    BERTH_ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::Create(text.tokenizer()));
    BERTH_ASSIGN_OR_RETURN(tokens, tokenizer->EncodePrompt("The ship is in the harbour", count));
  }
  while (tokens.size() < count) tokens.push_back(static_cast<int32_t>(tokens.size() * 101));
  tokens.resize(count);
  for (int32_t& token : tokens) token %= static_cast<int32_t>(plan.model.vocabulary_size);
  return tokens;
}

std::string WeightsName(const Plan& plan) {
  return absl::StrCat(FindElementType(plan.weight_type)->name,
                      plan.keeps_types ? "-as-stored" : "");
}

absl::StatusOr<ModelSource> OpenSource(const std::string& name, const CompileOptions& options) {
  return ModelSource::Open(name, options.progress, {options.revision, options.warn});
}

// Finds every file that a compile would read, for the fingerprint. Weights on the hub are left
// there: the commit stands for them, and the compile may yet refuse the model.
absl::Status FindFiles(ModelSource& source, const Plan& plan) {
  if (source.is_gguf()) return absl::OkStatus();
  BERTH_RETURN_IF_ERROR(FindTokenizerFiles(source));
  for (const char* file : kTextFiles) BERTH_RETURN_IF_ERROR(source.Find(file).status());
  if (plan.adapter) BERTH_RETURN_IF_ERROR(source.Find(Adapter::kWeightsFile).status());
  return source.has_weights_on_hub() ? absl::OkStatus() : OpenSafetensors(source).status();
}

// The result refers to both arguments.
ImportedModel Imported(const Plan& plan, std::span<const int32_t> golden_tokens) {
  ImportedModel model = {.build_programs =
                             [&plan, golden_tokens](const CompileOptions& options) {
                               return BuildPrograms(plan, options, golden_tokens);
                             },
                         .golden_inputs =
                             [golden_tokens](const manifest::Manifest& manifest) {
                               return GoldenInputsOf(manifest, golden_tokens);
                             },
                         .weight_type = plan.weight_type,
                         .weights = plan.weights ? &*plan.weights : nullptr};
  if (plan.model.is_encoder) return model;
  manifest::Decoder& decoder = model.decoder.emplace();
  decoder.set_context_length(plan.context_length);
  decoder.set_page_length(plan.model.page_length);
  decoder.set_vocabulary_size(plan.model.vocabulary_size);
  if (plan.model.task == Model::Task::kEmbedding) decoder.set_embedding_width(plan.model.width);
  return model;
}

absl::Status CompileFrom(ModelSource& source, const CompileOptions& options,
                         const fs::path& output) {
  BERTH_RETURN_IF_ERROR(CalbinWriter::Create(output).status());  // Before a long download.
  BERTH_ASSIGN_OR_RETURN(Plan plan, MakePlan(source, options));
  BERTH_ASSIGN_OR_RETURN(text_model::TextModel text, ImportTextModel(source));
  if (plan.embedder) plan.embedder->ApplyTo(text);
  plan.classifier_settings.ApplyTo(text);
  BERTH_ASSIGN_OR_RETURN(const std::vector<int32_t> tokens, GoldenTokens(text, plan));
  BERTH_RETURN_IF_ERROR(OpenWeights(source, plan));
  source.WarnOfUnconfirmed();

  ImportedModel model = Imported(plan, tokens);
  model.text = text.SerializeAsString();
  model.task = plan.task_section;
  model.properties = {{"family", plan.model.family}, {"weights", WeightsName(plan)}};
  if (options.kv == "q8") {
    model.properties.emplace_back("kv", options.kv);
    if (FindElementType(plan.weight_type)->block_length == 1) model.weight_type = BERTH_TYPE_Q8_0;
  }
  if (plan.adapter) model.properties.emplace_back("adapter", "merged");
  if (options.chips > 1) model.properties.emplace_back("parallel", options.parallel);
  return WriteCalbin(model, options, output);
}

}  // namespace

absl::Status CompileCheckpoint(const std::string& source, const CompileOptions& options,
                               const fs::path& output) {
  BERTH_ASSIGN_OR_RETURN(ModelSource files, OpenSource(source, options));
  if (options.fit_bytes == 0) return CompileFrom(files, options, output);
  CompileOptions quiet = options;
  quiet.warn = IgnoreWarning;
  quiet.dump.clear();
  BERTH_ASSIGN_OR_RETURN(const manifest::Manifest outline, OutlineCheckpoint(source, quiet));
  BERTH_ASSIGN_OR_RETURN(const CompileOptions fitted, FitShapes(outline, options));
  return CompileFrom(files, fitted, output);
}

absl::StatusOr<manifest::Manifest> OutlineCheckpoint(const std::string& source,
                                                     const CompileOptions& options) {
  BERTH_ASSIGN_OR_RETURN(ModelSource files, OpenSource(source, options));
  BERTH_ASSIGN_OR_RETURN(Plan plan, MakePlan(files, options));
  if (plan.model.ties_head) plan.model.head = plan.model.embedding;
  return OutlineCalbin(Imported(plan, {}), options);
}

absl::StatusOr<fs::path> CompileCheckpointCached(const std::string& source,
                                                 const CompileOptions& options) {
  BERTH_ASSIGN_OR_RETURN(ModelSource files, OpenSource(source, options));
  BERTH_ASSIGN_OR_RETURN(const Plan plan, MakePlan(files, options));
  BERTH_RETURN_IF_ERROR(FindFiles(files, plan));

  const std::string key =
      absl::StrCat(WeightsName(plan), plan.model.kept_expert_type, " ", plan.context_length, " ",
                   options.chips, options.parallel, options.assist, options.kv, " ",
                   absl::StrJoin(options.batches, ","), "\n", files.Fingerprint());
  absl::StatusOr<fs::path> calbin =
      CachedCalbin(absl::StrCat(plan.model.family, "-", WeightsName(plan)), key,
                   [&](const fs::path& path) { return CompileFrom(files, options, path); });
  if (calbin.ok()) files.WarnOfUnconfirmed();
  return calbin;
}

}  // namespace berth
