#include "compiler/adapter_import.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <memory>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/utf8.h"
#include "compiler/source/low_rank_update.h"
#include "compiler/source/safetensors.h"
#include "text/pattern.h"

namespace berth {
namespace {

constexpr int64_t kMaxRank = 4096;

// Settings that make the adapter more than a sum of matrices.
constexpr std::array<std::string_view, 5> kUnmergeable = {
    "alora_invocation_tokens", "layer_replication", "lora_bias", "target_parameters",
    "trainable_token_indices"};
// peft turns each of its variants on with a key use_NAME or NAME_config. These are the ones that
// are implemented, or that matter only in training or with an initialization that is refused.
constexpr std::array<std::string_view, 7> kKnownVariants = {
    "use_dora",     "use_rslora",     "eva_config",    "loftq_config",
    "corda_config", "lora_ga_config", "runtime_config"};

bool IsSet(const Json& value) {
  if (value.is_object()) return !value.Members().empty();
  if (value.is_array()) return !value.Elements().empty();
  return value.is_string() || value.Bool(false);
}

void RefuseUnimplemented(const Json& config) {
  if (config["peft_type"].String() != "LORA") config["peft_type"].RejectAsUnsupported("LORA");
  if (const std::string task = config["task_type"].String("CAUSAL_LM");
      task != "CAUSAL_LM" && task != "FEATURE_EXTRACTION")
    config["task_type"].RejectAsUnsupported("CAUSAL_LM and FEATURE_EXTRACTION");
  // The others, such as PiSSA, change the base model's weights as the adapter is loaded.
  if (const Json start = config["init_lora_weights"];
      start.is_string() && start.String() != "gaussian" && start.String() != "eva" &&
      start.String() != "orthogonal")
    start.RejectAsUnsupported("true, false, gaussian, eva and orthogonal");
  for (const Json& setting : config.Members()) {
    const std::string_view key = setting.name();
    const bool is_variant = (key.starts_with("use_") || key.ends_with("_config")) &&
                            std::ranges::count(kKnownVariants, key) == 0;
    if ((is_variant || std::ranges::count(kUnmergeable, key) > 0) && IsSet(setting))
      setting.RejectAsUnsupported();
  }
}

// The adapter's tensors for one of the model's matrices.
struct Module {
  std::optional<StoredTensor> a;
  std::optional<StoredTensor> b;
  std::optional<StoredTensor> lengths;
  bool is_embedding = false;
};

// Files the tensor under its module's name. False if it is no part of an update.
bool AddToModule(std::string_view name, const StoredTensor& tensor,
                 std::map<std::string, Module>& modules) {
  absl::ConsumeSuffix(&name, ".weight");
  const size_t dot = name.rfind('.');
  const std::string_view role = name.substr(dot + 1);
  const auto part = role == "lora_A" || role == "lora_embedding_A"   ? &Module::a
                    : role == "lora_B" || role == "lora_embedding_B" ? &Module::b
                    : role == "lora_magnitude_vector"                ? &Module::lengths
                                                                     : nullptr;
  if (part == nullptr) return false;
  Module& module = modules[std::string(name.substr(0, dot))];
  module.*part = tensor;
  module.is_embedding = module.is_embedding || role.starts_with("lora_embedding");
  return true;
}

// The value in `patterns` whose key matches the end of the module's name, or else `usual`.
absl::StatusOr<Json> SettingFor(const std::string& module, const Json& patterns, Json usual) {
  for (const Json& entry : patterns.Members()) {
    const auto pattern = Pattern::Compile(absl::StrCat(R"(^(.*\.)?()", entry.name(), ")$"));
    if (!pattern.ok()) entry.Reject("and its key is not a regular expression");
    BERTH_RETURN_IF_ERROR(entry.status());
    BERTH_ASSIGN_OR_RETURN(const auto matches, pattern->FindAll(module));
    if (!matches.empty()) return entry;
  }
  return usual;
}

absl::Status CheckFactor(const std::optional<StoredTensor>& tensor, const std::string& module,
                         std::string_view role, const std::vector<uint64_t>& shape) {
  if (!tensor) return Invalid(Adapter::kWeightsFile, " has no ", role, " for ", Quoted(module));
  if (tensor->type == 0) return UnreadableType(Quoted(tensor->file->path().native()), *tensor);
  if (tensor->shape == shape) return absl::OkStatus();
  return Invalid("the adapter's tensor ", Quoted(tensor->name), " has the shape [",
                 absl::StrJoin(tensor->shape, ", "), "], and its rank and the model call for [",
                 absl::StrJoin(shape, ", "), "]");
}

absl::StatusOr<std::shared_ptr<const LowRankUpdate>> MakeUpdate(const Json& config,
                                                                const std::string& name,
                                                                const Module& module,
                                                                const Slice& matrix) {
  BERTH_ASSIGN_OR_RETURN(const Json own_rank,
                         SettingFor(name, config["rank_pattern"], config["r"]));
  BERTH_ASSIGN_OR_RETURN(const Json alpha,
                         SettingFor(name, config["alpha_pattern"], config["lora_alpha"]));
  const auto rank = static_cast<uint64_t>(own_rank.Integer(1, kMaxRank, 8));
  const double divisor = std::pow(rank, config["use_rslora"].Bool(false) ? 0.5 : 1.0);
  const auto scale = static_cast<float>(std::clamp(alpha.Number(8) / divisor, -1e30, 1e30));
  const bool is_dora = config["use_dora"].Bool(false);
  if (is_dora && module.is_embedding) config["use_dora"].RejectAsUnsupported("it for projections");
  BERTH_RETURN_IF_ERROR(config.status());

  // An embedding's inputs are its rows.
  const uint64_t inputs = module.is_embedding ? matrix.tensor_rows : matrix.tensor_columns;
  const uint64_t outputs = module.is_embedding ? matrix.tensor_columns : matrix.tensor_rows;
  BERTH_RETURN_IF_ERROR(CheckFactor(module.a, name, "lora_A", {rank, inputs}));
  BERTH_RETURN_IF_ERROR(CheckFactor(module.b, name, "lora_B", {outputs, rank}));
  if (is_dora)
    BERTH_RETURN_IF_ERROR(CheckFactor(module.lengths, name, "lora_magnitude_vector", {outputs}));
  return std::make_shared<const LowRankUpdate>(
      LowRankUpdate::Factors{.left = (module.is_embedding ? module.a : module.b).value(),
                             .right = (module.is_embedding ? module.b : module.a).value(),
                             .are_transposed = module.is_embedding,
                             .scale = scale,
                             .lengths = is_dora ? module.lengths : std::nullopt});
}

// What an adapter changes, by the names that the model's slices have.
struct Changes {
  Checkpoint replacements;
  std::map<std::string, std::shared_ptr<const LowRankUpdate>> updates;

  bool Touches(const std::string& name) const {
    return replacements.contains(name) || updates.contains(name);
  }
};

absl::StatusOr<Changes> ReadChanges(const Json& config, const Checkpoint& tensors,
                                    const Model& model) {
  BERTH_ASSIGN_OR_RETURN(const std::vector<ModelTensor> own, TensorsOf(model));
  std::map<std::string, Slice, std::less<>> slices;
  for (const ModelTensor& tensor : own) slices[tensor.slice.tensor] = tensor.slice;
  // Null for a part that the model does not use, such as BERT's pooler.
  const auto find = [&](std::string_view name) -> absl::StatusOr<const Slice*> {
    const auto found = slices.find(absl::StripPrefix(name, model.tensor_prefix));
    if (found != slices.end()) return &found->second;
    const auto is_in_name = [&](const std::string& part) { return absl::StrContains(name, part); };
    if (std::ranges::any_of(model.ignored_tensors, is_in_name)) return nullptr;
    return Unimplemented("the adapter changes ", Quoted(name),
                         ", which is no part of the model that its settings describe");
  };

  Changes changes;
  std::map<std::string, Module> modules;
  for (const auto& [key, tensor] : tensors) {
    const std::string_view name = absl::StripPrefix(key, "base_model.model.");
    if (AddToModule(name, tensor, modules)) continue;
    BERTH_ASSIGN_OR_RETURN(const Slice* slice,
                           find(absl::StrReplaceAll(name, {{".base_layer.", "."}})));
    if (slice != nullptr) changes.replacements[slice->tensor] = tensor;
  }
  for (const auto& [name, module] : modules) {
    BERTH_ASSIGN_OR_RETURN(const Slice* matrix, find(name + ".weight"));
    if (matrix == nullptr) continue;
    BERTH_ASSIGN_OR_RETURN(changes.updates[matrix->tensor],
                           MakeUpdate(config, name, module, *matrix));
  }
  return changes;
}

}  // namespace

absl::StatusOr<std::optional<Adapter>> Adapter::Open(ModelSource& source) {
  BERTH_ASSIGN_OR_RETURN(const auto path, source.Find("adapter_config.json"));
  if (!path) return std::nullopt;
  BERTH_ASSIGN_OR_RETURN(Json config, Json::Read(*path));
  RefuseUnimplemented(config);
  BERTH_RETURN_IF_ERROR(config.status());
  BERTH_ASSIGN_OR_RETURN(const bool has_weights, source.Has(kWeightsFile));
  if (!has_weights) {
    BERTH_RETURN_IF_ERROR(source.CheckConfirmed(kWeightsFile));
    return Error(absl::StatusCode::kNotFound, Quoted(source.name()),
                 " has adapter_config.json but no ", kWeightsFile,
                 ". Berth does not read adapter_model.bin.");
  }
  BERTH_RETURN_IF_ERROR(source.OpenBaseModel());
  return Adapter(std::move(config));
}

absl::StatusOr<Checkpoint> Adapter::OpenMerged(ModelSource& source, const Model& model) const {
  // The adapter is small, so its faults show before the base model is downloaded.
  BERTH_ASSIGN_OR_RETURN(const std::filesystem::path path, source.Require(kWeightsFile));
  BERTH_ASSIGN_OR_RETURN(const Checkpoint tensors, OpenSafetensors(path));
  if (tensors.empty()) return Invalid(Quoted(path.native()), " has no tensors");
  BERTH_ASSIGN_OR_RETURN(const Changes changes, ReadChanges(config_, tensors, model));
  const bool unties = model.ties_head && (changes.Touches(model.embedding.tensor) ||
                                          changes.Touches(model.head.tensor));
  if (unties && config_["ensure_weight_tying"].Bool(false))
    config_["ensure_weight_tying"].RejectAsUnsupported();
  BERTH_RETURN_IF_ERROR(config_.status());

  BERTH_ASSIGN_OR_RETURN(Checkpoint checkpoint, OpenSafetensors(source));
  const auto key_of = [&](const std::string& name) {
    return checkpoint.contains(model.tensor_prefix + name) ? model.tensor_prefix + name : name;
  };
  // peft adapts a tied head and embedding each on its own.
  const std::string embedding = key_of(model.embedding.tensor);
  const std::string head = key_of(model.head.tensor);
  if (unties && checkpoint.contains(embedding)) checkpoint.try_emplace(head, checkpoint[embedding]);
  if (unties && checkpoint.contains(head)) checkpoint.try_emplace(embedding, checkpoint[head]);

  for (const auto& [name, tensor] : changes.replacements) checkpoint[key_of(name)] = tensor;
  for (const auto& [name, update] : changes.updates) {
    // A tensor that is missing is reported with any others, when the weights are checked.
    if (const auto found = checkpoint.find(key_of(name)); found != checkpoint.end())
      found->second.update = update;
  }
  return checkpoint;
}

}  // namespace berth
