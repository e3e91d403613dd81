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
};

constexpr std::array kFamilies = {
    Family{"bert", DescribeBert},
    Family{"distilbert", DescribeDistilBert},
    Family{"gpt2", DescribeGpt2},
    Family{"granite", DescribeGranite},
    Family{"granitemoehybrid", DescribeGraniteMoeHybrid},
    Family{"llama", DescribeLlama},
    Family{"mpnet", DescribeMpnet},
    Family{"qwen2", DescribeQwen2},
    Family{"qwen3", DescribeQwen3},
    Family{"qwen3_moe", DescribeQwen3Moe},
    Family{"roberta", DescribeRoberta},
    Family{"xlm-roberta", DescribeRoberta},
};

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
  for (const char* key : {"quantization_config", "per_layer_config"}) {
    if (!config[key].Members().empty()) config[key].RejectAsUnsupported();
  }
  if (!config["configuration_files"].Elements().empty())
    config["configuration_files"].RejectAsUnsupported();
  Model model = family->describe(config);
  if (model.is_encoder) ReadHead(config, model);
  if (config["is_causal"].Bool(!model.is_encoder) == model.is_encoder)
    config["is_causal"].RejectAsUnsupported();
  BERTH_RETURN_IF_ERROR(config.status());
  model.family = model_type;
  return model;
}

}  // namespace berth
