#include "compiler/compile.h"

#include <algorithm>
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
#include "compiler/text_import.h"
#include "compiler/weights.h"
#include "kernels/tensor.h"
#include "text/tokenizer.h"

namespace berth {
namespace {

namespace fs = std::filesystem;

// The largest bounds how long a prompt can keep a chip from other sequences.
constexpr std::array<uint32_t, 3> kPrefillLengths = {16, 64, 256};
constexpr size_t kGoldenTokens = 5;

// All that can be decided from the config, and so before any weight is downloaded.
struct Target {
  Transformer model;
  uint32_t weight_type = 0;
  uint32_t context_length = 0;
  std::vector<DecoderShape> shapes;  // Smallest first.
};

absl::StatusOr<Target> ChooseTarget(ModelSource& source, const CompileOptions& options) {
  const auto type = std::ranges::find(ElementTypes(), options.weights, &ElementType::name);
  if (type == ElementTypes().end() || !type->holds_weights) {
    return Invalid("the weights must be f32, bf16, q8 or q4, not ", Quoted(options.weights));
  }
  Target target = {.weight_type = type->id};
  BERTH_ASSIGN_OR_RETURN(const Json config, source.RequireJson("config.json"));
  BERTH_ASSIGN_OR_RETURN(target.model, DescribeModel(config));

  const uint32_t longest = std::min(target.model.max_positions, kMaxContextLength);
  target.context_length =
      options.context_length > 0 ? options.context_length : std::min(longest, kDefaultContextLimit);
  if (target.context_length < 2 || target.context_length > longest) {
    return Invalid("the context must be 2 to ", longest, " tokens for this model, not ",
                   target.context_length);
  }

  const std::set<uint32_t> batches(options.batches.begin(), options.batches.end());
  if (batches.empty() || batches.size() > 16 || *batches.begin() < 1 ||
      *batches.rbegin() > kMaxDecodeBatch) {
    return Invalid("there must be 1 to 16 batch sizes, each from 1 to ", kMaxDecodeBatch);
  }
  for (const uint32_t lanes : batches) target.shapes.push_back({.lanes = lanes});
  for (const uint32_t tokens : kPrefillLengths) {
    target.shapes.push_back({.tokens = tokens});
    if (tokens >= target.context_length) break;
  }
  return target;
}

// Real words where there is a tokenizer: on nonsense, a model is at its most
// sensitive to rounding.
absl::StatusOr<std::vector<int32_t>> GoldenTokens(const text_model::TextModel& text,
                                                  const Target& target) {
  std::vector<int32_t> tokens;
  if (text.has_tokenizer()) {
    BERTH_ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::Create(text.tokenizer()));
    BERTH_ASSIGN_OR_RETURN(tokens, tokenizer->EncodePrompt("The ship is in the harbour"));
  }
  while (tokens.size() < kGoldenTokens) tokens.push_back(static_cast<int32_t>(tokens.size() * 101));
  tokens.resize(std::min<size_t>(kGoldenTokens, target.context_length));
  for (int32_t& token : tokens) token %= static_cast<int32_t>(target.model.vocabulary_size);
  return tokens;
}

absl::Status WriteParameters(const Weights& weights, std::span<const Recipe> recipes,
                             const Progress& progress, CalbinWriter& writer) {
  manifest::Chip& chip = *writer.manifest().mutable_chips(0);
  uint64_t done = 0;
  for (int id = 0; id < chip.parameters_size(); ++id) {
    chip.mutable_parameters(id)->set_section(writer.BeginSection(recipes[id].name));
    BERTH_RETURN_IF_ERROR(weights.Encode(recipes[id], [&](Bytes bytes) {
      done += bytes.size();
      progress("Converting weights", done, chip.reservations().parameter_bytes());
      return writer.Append(bytes);
    }));
  }
  return absl::OkStatus();
}

absl::Status CompileFrom(ModelSource& source, const CompileOptions& options,
                         const fs::path& output) {
  BERTH_ASSIGN_OR_RETURN(Target target, ChooseTarget(source, options));
  BERTH_ASSIGN_OR_RETURN(const text_model::TextModel text, ImportTextModel(source));
  BERTH_ASSIGN_OR_RETURN(const std::vector<int32_t> golden_tokens, GoldenTokens(text, target));
  BERTH_ASSIGN_OR_RETURN(CalbinWriter writer, CalbinWriter::Create(output));
  BERTH_ASSIGN_OR_RETURN(Checkpoint checkpoint, OpenCheckpoint(source));
  Weights weights(std::move(checkpoint), target.model);
  BERTH_RETURN_IF_ERROR(weights.TieHead(target.model));

  manifest::Manifest& manifest = writer.manifest();
  const auto describe = [&](std::string_view key, std::string_view value) {
    manifest::Property& property = *manifest.add_properties();
    property.set_key(key);
    property.set_value(value);
  };
  describe("family", target.model.family);
  describe("weights", options.weights);
  describe("compiler", kVersion);
  const std::vector<Recipe> recipes = LowerDecoder(target.model, target.weight_type,
                                                   target.context_length, target.shapes, manifest);
  BERTH_RETURN_IF_ERROR(weights.Check(recipes));
  BERTH_RETURN_IF_ERROR(WriteParameters(weights, recipes, options.progress, writer));

  manifest.set_text_section(writer.BeginSection("text"));
  BERTH_RETURN_IF_ERROR(writer.Append(AsBytes(text.SerializeAsString())));
  BERTH_RETURN_IF_ERROR(AddDecoderGolden(golden_tokens, target.weight_type, writer));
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
  BERTH_ASSIGN_OR_RETURN(const Target target, ChooseTarget(files, options));
  for (const char* file : kTextFiles) BERTH_RETURN_IF_ERROR(files.Find(file).status());
  BERTH_RETURN_IF_ERROR(OpenCheckpoint(files).status());

  const std::string key =
      absl::StrCat(kVersion, " ", options.weights, " ", target.context_length, " ",
                   absl::StrJoin(options.batches, ","), "\n", files.Fingerprint());
  const fs::path folder = UserCacheFolder() / "berth/calbins";
  const fs::path path = folder / absl::StrCat(target.model.family, "-", options.weights, "-",
                                              HexDigest(AsBytes(key)), ".calbin");
  if (Calbin::Open(path).ok()) return path;
  BERTH_RETURN_IF_ERROR(CreateFolders(folder));
  BERTH_RETURN_IF_ERROR(CompileFrom(files, options, path));
  return path;
}

}  // namespace berth
