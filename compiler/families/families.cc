#include "compiler/families/families.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "abi/berth_driver.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "compiler/families/config.h"

namespace berth {
namespace {

struct Family {
  std::string_view model_type;
  Model (*describe)(const Json& config);
  bool is_multimodal = false;  // Its text model's settings are under `text_config`.
};

constexpr std::array kFamilies = {
    Family{"bert", DescribeBert},
    Family{"deepseek_v3", DescribeDeepseekV3},
    Family{"deepseek_v4", DescribeDeepseekV4},
    Family{"distilbert", DescribeDistilBert},
    Family{"gemma3", DescribeGemma3, true},
    Family{"gemma3_text", DescribeGemma3},
    Family{"gemma4", DescribeGemma4, true},
    Family{"gemma4_text", DescribeGemma4},
    Family{"gpt2", DescribeGpt2},
    Family{"gpt_oss", DescribeGptOss},
    Family{"granite", DescribeGranite},
    Family{"granitemoehybrid", DescribeGraniteMoeHybrid},
    Family{"llama", DescribeLlama},
    Family{"mistral", DescribeMistral},
    Family{"mpnet", DescribeMpnet},
    Family{"phi3", DescribePhi3},
    Family{"qwen2", DescribeQwen2},
    Family{"qwen3", DescribeQwen3},
    Family{"qwen3_5", DescribeQwen35, true},
    Family{"qwen3_5_moe", DescribeQwen35Moe, true},
    Family{"qwen3_5_moe_text", DescribeQwen35Moe},
    Family{"qwen3_5_text", DescribeQwen35},
    Family{"qwen3_moe", DescribeQwen3Moe},
    Family{"roberta", DescribeRoberta},
    Family{"smollm3", DescribeSmolLm3},
    Family{"xlm-roberta", DescribeRoberta},
};

// Finds the text model's tensors among those of the whole.
void KeepTextAlone(const Json& config, Model& model) {
  model.ties_head = config["tie_word_embeddings"].Bool(model.ties_head);
  model.renames = {{"^model.language_model.", "^model."}, {"^language_model.", "^"}};
  model.ignored_tensors.insert(model.ignored_tensors.end(),
                               {"vision_tower.", "multi_modal_projector.", "audio_tower.",
                                "embed_vision.", "embed_audio.", "visual."});
  model.warnings.emplace_back(
      "Berth compiles its text model, and leaves out the parts for images and sound.");
}

// The weights' own reader decodes them. Experts in MXFP4 fit Q5_0 exactly, and so stay that small.
void ReadQuantization(const Json& config, Model& model) {
  const Json settings = config["quantization_config"];
  if (settings.Members().empty()) return;
  const std::string method = settings["quant_method"].String();
  if (method != "fp8" && method != "mxfp4")
    settings["quant_method"].RejectAsUnsupported("fp8 and mxfp4");
  if (method == "mxfp4" || config["expert_dtype"].String("") == "fp4")
    model.kept_expert_type = BERTH_TYPE_Q5_0;
}

// An encoder's head follows from the class that saved it.
void ReadHead(const Json& config, Model& model) {
  for (const Json& architecture : config["architectures"].Elements()) {
    if (architecture.String().ends_with("ForSequenceClassification"))
      model.task = Model::Task::kSequenceLabels;
    if (architecture.String().ends_with("ForTokenClassification"))
      model.task = Model::Task::kTokenLabels;
  }
  if (model.task == Model::Task::kEmbedding) return;
  const size_t named = config["id2label"].Members().size();
  model.labels = named > 0 ? named : ReadCount(config["num_labels"], kMaxWidth, 2);
}

}  // namespace

uint32_t ReadCount(const Json& value, uint32_t most, std::optional<uint32_t> fallback) {
  return static_cast<uint32_t>(value.Integer(1, most, fallback));
}

double ReadPositive(const Json& value, std::optional<double> fallback) {
  const double number = value.Number(fallback);
  if (number > 0 && number < 1e30) return number;
  value.Reject("and must be above 0 and below 1e30");
  return 1;
}

uint32_t ReadActivation(const Json& value, std::string_view fallback) {
  const std::map<std::string, uint32_t> activations = {
      {"silu", BERTH_ACTIVATION_SILU},
      {"swish", BERTH_ACTIVATION_SILU},
      {"gelu_new", BERTH_ACTIVATION_GELU_TANH},
      {"gelu_fast", BERTH_ACTIVATION_GELU_TANH},
      {"gelu_pytorch_tanh", BERTH_ACTIVATION_GELU_TANH},
      {"gelu", BERTH_ACTIVATION_GELU_ERF},
      {"relu", BERTH_ACTIVATION_RELU}};
  const auto found = activations.find(value.String(fallback));
  if (found != activations.end()) return found->second;
  value.RejectAsUnsupported("silu, gelu, gelu_new and relu");
  return BERTH_ACTIVATION_NONE;
}

bool IsNull(const Json& config, std::string_view key) {
  const std::vector<Json> members = config.Members();
  return !config[key].present() && std::ranges::count(members, key, &Json::name) > 0;
}

double AttentionScale(uint32_t head_width) { return 1 / std::sqrt(head_width); }

Affine NormWithBias(const std::string& name, uint32_t width) {
  return {Slice::Vector(name + ".weight", width), Slice::Vector(name + ".bias", width)};
}

Affine Projection(const std::string& name, uint32_t outputs, uint32_t inputs,
                  Slice::Storage storage) {
  return {Slice::Matrix(name + ".weight", outputs, inputs, storage),
          Slice::Vector(name + ".bias", outputs)};
}

absl::StatusOr<Model> DescribeModel(const Json& config) {
  const std::string model_type = config["model_type"].String();
  const auto* family = std::ranges::find(kFamilies, model_type, &Family::model_type);
  if (family == kFamilies.end()) {
    config["model_type"].RejectAsUnsupported(absl::StrJoin(
        kFamilies, ", ", [](std::string* out, const Family& next) { *out += next.model_type; }));
    return config.status();
  }
  const Json own = family->is_multimodal ? config["text_config"] : config;
  if (!own["per_layer_config"].Members().empty() && family->describe != DescribeGemma4)
    own["per_layer_config"].RejectAsUnsupported();
  if (!config["configuration_files"].Elements().empty())
    config["configuration_files"].RejectAsUnsupported();
  Model model = family->describe(own);
  if (family->is_multimodal) KeepTextAlone(config, model);
  ReadQuantization(config, model);
  if (model.is_encoder) ReadHead(config, model);
  if (config["is_causal"].Bool(!model.is_encoder) == model.is_encoder)
    config["is_causal"].RejectAsUnsupported();
  BERTH_RETURN_IF_ERROR(config.status());
  model.family = model_type;
  return model;
}

}  // namespace berth
