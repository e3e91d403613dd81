#include "compiler/gguf_import.h"

#include <algorithm>

#include "abi/berth_driver.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/utf8.h"
#include "compiler/families/config.h"
#include "compiler/families/families.h"
#include "compiler/gguf_config.h"
#include "compiler/gguf_tensors.h"
#include "compiler/source/packed_tensors.h"

namespace berth {
namespace {

absl::Status CheckKind(const Gguf& gguf) {
  if (const Json type = gguf.settings["general.type"]; type.String("model") != "model")
    type.RejectAsUnsupported("whole models");
  const std::string architecture = gguf.settings["general.architecture"].String("");
  BERTH_RETURN_IF_ERROR(gguf.settings.status());
  if (std::ranges::count(GgufArchitectures(), architecture) > 0) return absl::OkStatus();
  return Unimplemented(gguf.name, " has the architecture ", Quoted(architecture),
                       ", which Berth does not implement. From GGUF, it has ",
                       absl::StrJoin(GgufArchitectures(), ", "), ".");
}

template <typename T>
std::span<const T> ListOf(const std::map<std::string, std::vector<T>>& lists,
                          const std::string& name) {
  const auto found = lists.find("tokenizer.ggml." + name);
  return found != lists.end() ? std::span(found->second) : std::span<const T>();
}

// Takes the tensors that are really rotary settings out of the checkpoint.
absl::StatusOr<RopeFactors> TakeRopeFactors(const Gguf& gguf, Checkpoint& tensors) {
  RopeFactors factors;
  for (const std::string name : {"rope_freqs", "rope_factors_long", "rope_factors_short"}) {
    const auto entry = tensors.extract(name + ".weight");
    if (entry.empty()) continue;
    const StoredTensor& tensor = entry.mapped();
    if (tensor.type != BERTH_TYPE_F32 || tensor.shape.size() != 1 ||
        tensor.shape[0] > kMaxHeadWidth)
      return Invalid(gguf.name, ": ", tensor.name, " is not an F32 for each frequency");
    factors[name].resize(tensor.shape[0]);
    BERTH_RETURN_IF_ERROR(tensor.ReadRows(0, AsMutableBytes(factors[name])));
  }
  return factors;
}

absl::StatusOr<Json> ConfigOf(const Gguf& gguf, const Checkpoint& tensors,
                              const RopeFactors& factors) {
  const std::string text = GgufConfig(gguf, tensors, factors);
  BERTH_RETURN_IF_ERROR(gguf.settings.status());
  return Json::Parse(text, "the settings of " + gguf.name);
}

absl::StatusOr<Model> Describe(const Gguf& gguf, const Json& config) {
  // Values of the key pooling_type.
  constexpr int64_t kNoPooling = 0;
  constexpr int64_t kLastTokenPooling = 3;
  const Json key = gguf.settings[gguf.settings["general.architecture"].String() + ".pooling_type"];
  const int64_t pooling = key.Integer(-1, UINT32_MAX, kNoPooling);
  if (pooling != kNoPooling && pooling != kLastTokenPooling)
    key.RejectAsUnsupported("0 for none, and 3 for the last token");
  BERTH_RETURN_IF_ERROR(gguf.settings.status());
  BERTH_ASSIGN_OR_RETURN(Model model, DescribeModel(config));
  model.is_gguf = true;
  model.renames.clear();
  // Those after the last layer draft further tokens.
  const int64_t depth = config["num_hidden_layers"].Integer(0, kMaxLayers, 0);
  for (int64_t i = config["num_nextn_predict_layers"].Integer(0, kMaxLayers, 0); i-- > 0;)
    model.ignored_tensors.insert(
        model.ignored_tensors.end(),
        {absl::StrCat("layers.", depth + i, "."), absl::StrCat("blk.", depth + i, ".")});
  // llama.cpp's server normalizes embeddings.
  if (pooling == kLastTokenPooling)
    SetPooling({.mode = Pooling::Mode::kLastToken, .normalizes = true}, model);
  return model;
}

// All that can be refused from the header of a file, or of its first part.
absl::Status CheckHeader(const Gguf& gguf) {
  BERTH_RETURN_IF_ERROR(CheckKind(gguf));
  BERTH_ASSIGN_OR_RETURN(const Json config, ConfigOf(gguf, gguf.tensors, {}));
  BERTH_RETURN_IF_ERROR(Describe(gguf, config).status());
  for (const auto& [name, tensor] : gguf.tensors) {
    if (UnpackedGguf(tensor).type == 0) return UnreadableType(gguf.name, tensor);
  }
  const std::string kind = gguf.settings["tokenizer.ggml.model"].String("none");
  if (kind == "none" || kind == "no_vocab") return gguf.settings.status();
  return ImportTokenizer(gguf.settings, VocabularyOf(gguf)).status();
}

}  // namespace

GgufVocabulary VocabularyOf(const Gguf& gguf) {
  return {ListOf(gguf.texts, "tokens"), ListOf(gguf.texts, "merges"),
          ListOf(gguf.numbers, "scores"), ListOf(gguf.numbers, "token_type")};
}

absl::StatusOr<ImportedGguf> ImportGguf(ModelSource& source) {
  BERTH_ASSIGN_OR_RETURN(const std::optional<Gguf> preview, source.PreviewGguf());
  if (preview) BERTH_RETURN_IF_ERROR(CheckHeader(*preview));
  BERTH_ASSIGN_OR_RETURN(const Gguf* gguf, source.ReadGguf());
  BERTH_RETURN_IF_ERROR(CheckKind(*gguf));
  BERTH_ASSIGN_OR_RETURN(Checkpoint tensors, source.GgufTensors());
  if (!tensors.contains("token_embd.weight"))
    return Invalid(gguf->name, " has no tensor token_embd.weight, and so is no whole model");
  BERTH_ASSIGN_OR_RETURN(const RopeFactors factors, TakeRopeFactors(*gguf, tensors));
  BERTH_ASSIGN_OR_RETURN(const Json config, ConfigOf(*gguf, tensors, factors));
  BERTH_ASSIGN_OR_RETURN(Model model, Describe(*gguf, config));
  return ImportedGguf{
      std::move(model),
      RenameGgufTensors(gguf->settings["general.architecture"].String(), config, tensors)};
}

}  // namespace berth
