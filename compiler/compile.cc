#include "compiler/compile.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "base/hash.h"
#include "base/host.h"
#include "base/status.h"
#include "base/utf8.h"
#include "base/version.h"
#include "calbin/calbin.h"
#include "calbin/writer.h"
#include "compiler/families/families.h"
#include "compiler/golden.h"
#include "compiler/lowering.h"
#include "compiler/partition.h"
#include "compiler/pooling_import.h"
#include "compiler/text_import.h"
#include "compiler/weights.h"
#include "kernels/tensor.h"
#include "text/tokenizer.h"

namespace berth {
namespace {

namespace fs = std::filesystem;

// The largest bounds how long a prompt can keep a chip from other sequences.
constexpr std::array<uint32_t, 3> kPrefillLengths = {16, 64, 256};
constexpr uint32_t kShortestEncoding = 16;
// A batch of more rows is no faster for each row, and keeps the chip for longer.
constexpr uint32_t kMostEncoderRows = 512;
constexpr size_t kMaxBatchSizes = 16;
constexpr size_t kGoldenTokens = 5;

// All that can be decided from the config, and so before any weight is downloaded.
struct Plan {
  Transformer model;
  Target target;
  std::string weights;
};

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
  const uint32_t context = plan.target.context_length;
  const std::set<uint32_t> batches(options.batches.begin(), options.batches.end());
  if (batches.empty() || batches.size() > kMaxBatchSizes || *batches.begin() < 1 ||
      *batches.rbegin() > kMaxDecodeBatch) {
    return Invalid("there must be 1 to ", kMaxBatchSizes, " batch sizes, each from 1 to ",
                   kMaxDecodeBatch);
  }
  if (plan.model.encoder) return EncoderShapes(context, batches);
  std::vector<DecoderShape> shapes;
  for (const uint32_t lanes : batches) shapes.push_back({.lanes = lanes});
  for (const uint32_t tokens : kPrefillLengths) {
    shapes.push_back({.tokens = tokens});
    if (tokens >= context) break;
  }
  return shapes;
}

absl::StatusOr<Plan> MakePlan(ModelSource& source, const CompileOptions& options) {
  if (options.parallel != "tensor") {
    return Unimplemented("Berth splits a model by tensor, not by ", Quoted(options.parallel));
  }
  Plan plan;
  BERTH_ASSIGN_OR_RETURN(const Json config, source.RequireJson("config.json"));
  BERTH_ASSIGN_OR_RETURN(plan.model, DescribeModel(config));
  BERTH_RETURN_IF_ERROR(SplitTensors(plan.model, options.chips).status());

  plan.weights = !options.weights.empty() ? options.weights : plan.model.encoder ? "f32" : "q8";
  const auto type = std::ranges::find(ElementTypes(), plan.weights, &ElementType::name);
  if (type == ElementTypes().end() || !type->holds_weights) {
    return Invalid("the weights must be f32, bf16, q8 or q4, not ", Quoted(plan.weights));
  }
  plan.target.weight_type = type->id;

  const uint32_t longest = std::min(plan.model.max_positions, kMaxContextLength);
  uint32_t usual = kDefaultContextLimit;
  if (std::optional<Encoder>& encoder = plan.model.encoder) {
    BERTH_RETURN_IF_ERROR(ImportPooling(source, *encoder));
    if (encoder->trained_length > 0) usual = encoder->trained_length;
  }
  const uint32_t context =
      options.context_length > 0 ? options.context_length : std::min(longest, usual);
  if (context < 2 || context > longest) {
    return Invalid("the context must be 2 to ", longest, " tokens for this model, not ", context);
  }
  plan.target.context_length = context;
  BERTH_ASSIGN_OR_RETURN(plan.target.shapes, ChooseShapes(plan, options));
  return plan;
}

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

// Starts a calbin with the programs and parameters of the model on this many chips.
absl::StatusOr<CalbinWriter> WriteModel(const Plan& plan, uint32_t chips, const Weights& weights,
                                        const fs::path& path, const Progress& progress) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<Transformer> shards, SplitTensors(plan.model, chips));
  BERTH_ASSIGN_OR_RETURN(CalbinWriter writer, CalbinWriter::Create(path));
  const std::vector<std::vector<Recipe>> recipes = Lower(shards, plan.target, writer.manifest());
  // The first chip has a part of every tensor.
  BERTH_RETURN_IF_ERROR(weights.Check(recipes[0]));
  uint64_t total = 0;
  for (const manifest::Chip& chip : writer.manifest().chips())
    total += chip.reservations().parameter_bytes();

  uint64_t done = 0;
  const auto advance = [&](uint64_t bytes) {
    progress("Converting weights", done += bytes, total);
  };
  std::map<std::string, uint32_t> sections;  // What several chips have is stored once.
  for (int chip = 0; chip < writer.manifest().chips_size(); ++chip) {
    auto parameter = writer.manifest().mutable_chips(chip)->mutable_parameters()->begin();
    for (const Recipe& recipe : recipes[chip]) {
      if (sections.contains(recipe.name)) {
        advance(TensorBytes(recipe.tensor));
      } else {
        sections[recipe.name] = writer.BeginSection(recipe.name);
        BERTH_RETURN_IF_ERROR(weights.Encode(recipe, [&](Bytes bytes) {
          advance(bytes.size());
          return writer.Append(bytes);
        }));
      }
      (parameter++)->set_section(sections[recipe.name]);
    }
  }
  return writer;
}

absl::Status CompileFrom(ModelSource& source, const CompileOptions& options,
                         const fs::path& output) {
  BERTH_ASSIGN_OR_RETURN(Plan plan, MakePlan(source, options));
  BERTH_ASSIGN_OR_RETURN(const text_model::TextModel text, ImportTextModel(source));
  BERTH_ASSIGN_OR_RETURN(const std::vector<int32_t> tokens, GoldenTokens(text, plan));
  BERTH_RETURN_IF_ERROR(CalbinWriter::Create(output).status());  // Before a long download.
  BERTH_ASSIGN_OR_RETURN(Checkpoint checkpoint, OpenCheckpoint(source));
  Weights weights(std::move(checkpoint), plan.model);
  BERTH_RETURN_IF_ERROR(weights.TieHead(plan.model));

  BERTH_ASSIGN_OR_RETURN(CalbinWriter writer,
                         WriteModel(plan, options.chips, weights, output, options.progress));
  // The golden of a split model comes from the whole one, so that it checks the split
  // too. That file is never committed.
  std::optional<CalbinWriter> whole;
  if (options.chips > 1) {
    BERTH_ASSIGN_OR_RETURN(CalbinWriter unsplit,
                           WriteModel(plan, 1, weights, output, IgnoreProgress));
    whole.emplace(std::move(unsplit));
  }
  BERTH_RETURN_IF_ERROR(
      AddGolden(tokens, plan.target.weight_type, whole ? *whole : writer, writer));

  manifest::Manifest& manifest = writer.manifest();
  manifest.set_text_section(writer.BeginSection("text"));
  BERTH_RETURN_IF_ERROR(writer.Append(AsBytes(text.SerializeAsString())));
  const auto describe = [&](std::string_view key, std::string_view value) {
    manifest::Property& property = *manifest.add_properties();
    property.set_key(key);
    property.set_value(value);
  };
  describe("family", plan.model.family);
  describe("weights", plan.weights);
  if (options.chips > 1) describe("parallel", options.parallel);
  describe("compiler", kVersion);
  BERTH_RETURN_IF_ERROR(Annotate(writer.Verify(), "the model does not fit the calbin format"));
  return std::move(writer).Commit();
}

}  // namespace

absl::Status Compile(const std::string& source, const CompileOptions& options,
                     const fs::path& output) {
  BERTH_ASSIGN_OR_RETURN(ModelSource files, ModelSource::Open(source, options.progress));
  return CompileFrom(files, options, output);
}

absl::StatusOr<fs::path> CompileCached(const std::string& source, const CompileOptions& options) {
  // Finds every file that a compile would read, for the fingerprint.
  BERTH_ASSIGN_OR_RETURN(ModelSource files, ModelSource::Open(source, options.progress));
  BERTH_ASSIGN_OR_RETURN(const Plan plan, MakePlan(files, options));
  for (const char* file : kTextFiles) BERTH_RETURN_IF_ERROR(files.Find(file).status());
  BERTH_RETURN_IF_ERROR(OpenCheckpoint(files).status());

  const std::string key =
      absl::StrCat(kVersion, " ", plan.weights, " ", plan.target.context_length, " ", options.chips,
                   " ", absl::StrJoin(options.batches, ","), "\n", files.Fingerprint());
  const fs::path folder = UserCacheFolder() / "berth/calbins";
  fs::path path = folder / absl::StrCat(plan.model.family, "-", plan.weights, "-",
                                        HexDigest(AsBytes(key)), ".calbin");
  if (Calbin::Open(path).ok()) return path;
  BERTH_RETURN_IF_ERROR(CreateFolders(folder));
  BERTH_RETURN_IF_ERROR(CompileFrom(files, options, path));
  return path;
}

}  // namespace berth
