#include "compiler/compile.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "base/hash.h"
#include "base/host.h"
#include "base/status.h"
#include "base/version.h"
#include "calbin/calbin.h"
#include "calbin/writer.h"
#include "compiler/assist.h"
#include "compiler/golden.h"
#include "compiler/lowering.h"
#include "compiler/partition.h"
#include "compiler/plan.h"
#include "compiler/source/safetensors.h"
#include "compiler/text_import.h"
#include "compiler/tokenizer_import.h"
#include "kernels/tensor.h"
#include "text/tokenizer.h"

namespace berth {
namespace {

namespace fs = std::filesystem;

constexpr size_t kGoldenTokens = 5;
// Raised when the same files come to give another calbin, so that none from before is used again.
constexpr int kCacheGeneration = 2;

// Real words where there is a tokenizer: on nonsense, a model is at its most
// sensitive to rounding.
absl::StatusOr<std::vector<int32_t>> GoldenTokens(const text_model::TextModel& text,
                                                  const Plan& plan) {
  const size_t count = std::min<size_t>(kGoldenTokens, plan.target.context_length);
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

// Writes the parameters' sections. What several chips have is stored once.
class ParameterWriter {
 public:
  ParameterWriter(const Weights& weights, CalbinWriter& writer, const Progress& progress)
      : weights_(weights), writer_(writer), progress_(progress) {}

  absl::Status Write(std::span<const std::vector<Recipe>> recipes) {
    manifest::Manifest& manifest = writer_.manifest();
    for (const std::vector<Recipe>& own : recipes) {
      for (const Recipe& recipe : own) total_ += TensorBytes(recipe.tensor);
    }
    for (int index = 0; const std::vector<Recipe>& own : recipes) {
      BERTH_RETURN_IF_ERROR(WriteChip(own, index < manifest.chips_size()
                                               ? *manifest.mutable_chips(index)
                                               : *manifest.mutable_helper()));
      ++index;
    }
    return absl::OkStatus();
  }

 private:
  absl::Status WriteChip(std::span<const Recipe> recipes, manifest::Chip& chip) {
    for (int id = 0; id < chip.parameters_size();) {
      if (recipes[id].tensor.rank != 3) {
        BERTH_ASSIGN_OR_RETURN(const uint32_t section, SectionOf(recipes[id]));
        chip.mutable_parameters(id++)->set_section(section);
        continue;
      }
      // One layer's stacks follow each other. They are interleaved, so that an expert lies in one
      // place.
      const int first = id;
      while (id < chip.parameters_size() && recipes[id].tensor.rank == 3) ++id;
      for (size_t expert = 0; expert < recipes[first].slices.size(); ++expert) {
        for (int stack = first; stack < id; ++stack) {
          const Slice& slice = recipes[stack].slices[expert];
          BERTH_ASSIGN_OR_RETURN(
              const uint32_t section,
              SectionOf({NameOf(slice), MatrixOf(recipes[stack].tensor), {slice}}));
          chip.mutable_parameters(stack)->add_matrix_sections(section);
        }
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<uint32_t> SectionOf(const Recipe& recipe) {
    const auto advance = [&](uint64_t bytes) {
      progress_("Converting weights", done_ += bytes, total_);
    };
    const auto [entry, is_new] = sections_.try_emplace(recipe.name);
    if (!is_new) {
      advance(TensorBytes(recipe.tensor));
      return entry->second;
    }
    entry->second = writer_.BeginSection(recipe.name);
    BERTH_RETURN_IF_ERROR(weights_.Encode(recipe, [&](Bytes bytes) {
      advance(bytes.size());
      return writer_.Append(bytes);
    }));
    return entry->second;
  }

  const Weights& weights_;
  CalbinWriter& writer_;
  const Progress& progress_;
  std::map<std::string, uint32_t> sections_;
  uint64_t done_ = 0;
  uint64_t total_ = 0;
};

absl::StatusOr<std::vector<std::vector<Recipe>>> LowerChecked(const Plan& plan,
                                                              const Target& target,
                                                              manifest::Manifest& manifest) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<Transformer> shards, Partition(plan.model, target));
  std::vector<std::vector<Recipe>> recipes = Lower(shards, target, manifest);
  if (plan.weights) BERTH_RETURN_IF_ERROR(plan.weights->Check(recipes));
  return recipes;
}

// Starts a calbin with the programs and parameters of the model.
absl::StatusOr<CalbinWriter> WriteModel(const Plan& plan, const Target& target,
                                        const fs::path& path, const Progress& progress) {
  BERTH_ASSIGN_OR_RETURN(CalbinWriter writer, CalbinWriter::Create(path));
  BERTH_ASSIGN_OR_RETURN(const auto recipes, LowerChecked(plan, target, writer.manifest()));
  BERTH_RETURN_IF_ERROR(ParameterWriter(plan.weights.value(), writer, progress).Write(recipes));
  return writer;
}

std::string WeightsName(const Plan& plan) {
  return absl::StrCat(FindElementType(plan.target.weight_type)->name,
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

absl::Status CompileFrom(ModelSource& source, const CompileOptions& options,
                         const fs::path& output) {
  BERTH_RETURN_IF_ERROR(CalbinWriter::Create(output).status());  // Before a long download.
  BERTH_ASSIGN_OR_RETURN(Plan plan, MakePlan(source, options));
  BERTH_ASSIGN_OR_RETURN(text_model::TextModel text, ImportTextModel(source));
  if (plan.embedder) plan.embedder->ApplyTo(text);
  BERTH_ASSIGN_OR_RETURN(const std::vector<int32_t> tokens, GoldenTokens(text, plan));
  BERTH_RETURN_IF_ERROR(OpenWeights(source, plan));
  source.WarnOfUnconfirmed();

  BERTH_ASSIGN_OR_RETURN(CalbinWriter writer,
                         WriteModel(plan, plan.target, output, options.progress));
  // The golden of a split model comes from the whole one, so that it checks the split
  // too. That file is never committed.
  std::optional<CalbinWriter> whole;
  if (options.chips > 1) {
    Target one = plan.target;
    one.chips = 1;
    BERTH_ASSIGN_OR_RETURN(CalbinWriter unsplit, WriteModel(plan, one, output, IgnoreProgress));
    whole.emplace(std::move(unsplit));
  }
  BERTH_RETURN_IF_ERROR(
      AddGolden(tokens, plan.target.weight_type, whole ? *whole : writer, writer));
  AddTrialInputs(std::span(tokens).first(tokens.size() - 1), writer.manifest());

  manifest::Manifest& manifest = writer.manifest();
  manifest.set_text_section(writer.BeginSection("text"));
  BERTH_RETURN_IF_ERROR(writer.Append(AsBytes(text.SerializeAsString())));
  const auto describe = [&](std::string_view key, std::string_view value) {
    manifest::Property& property = *manifest.add_properties();
    property.set_key(key);
    property.set_value(value);
  };
  describe("family", plan.model.family);
  describe("weights", WeightsName(plan));
  if (plan.adapter) describe("adapter", "merged");
  if (options.chips > 1) describe("parallel", options.parallel);
  describe("compiler", kVersion);
  BERTH_RETURN_IF_ERROR(Annotate(writer.Verify(), "the model does not fit the calbin format"));
  return std::move(writer).Commit();
}

}  // namespace

absl::Status Compile(const std::string& source, const CompileOptions& options,
                     const fs::path& output) {
  BERTH_ASSIGN_OR_RETURN(ModelSource files, OpenSource(source, options));
  return CompileFrom(files, options, output);
}

absl::StatusOr<manifest::Manifest> Outline(const std::string& source,
                                           const CompileOptions& options) {
  BERTH_ASSIGN_OR_RETURN(ModelSource files, OpenSource(source, options));
  BERTH_ASSIGN_OR_RETURN(Plan plan, MakePlan(files, options));
  if (plan.model.ties_head) plan.model.head = plan.model.embedding;
  manifest::Manifest manifest;
  BERTH_RETURN_IF_ERROR(LowerChecked(plan, plan.target, manifest).status());
  return manifest;
}

absl::StatusOr<fs::path> CompileCached(const std::string& source, const CompileOptions& options) {
  BERTH_ASSIGN_OR_RETURN(ModelSource files, OpenSource(source, options));
  BERTH_ASSIGN_OR_RETURN(const Plan plan, MakePlan(files, options));
  BERTH_RETURN_IF_ERROR(FindFiles(files, plan));

  const std::string key =
      absl::StrCat(kVersion, " ", kCacheGeneration, " ", WeightsName(plan), " ",
                   plan.target.context_length, " ", options.chips, options.parallel, options.assist,
                   " ", absl::StrJoin(options.batches, ","), "\n", files.Fingerprint());
  const fs::path folder = UserCacheFolder() / "berth/calbins";
  fs::path path = folder / absl::StrCat(plan.model.family, "-", WeightsName(plan), "-",
                                        HexDigest(AsBytes(key)), ".calbin");
  if (Calbin::Open(path).ok()) {
    files.WarnOfUnconfirmed();
    return path;
  }
  BERTH_RETURN_IF_ERROR(CreateFolders(folder));
  BERTH_RETURN_IF_ERROR(CompileFrom(files, options, path));
  return path;
}

}  // namespace berth
