#include "compiler/task_import.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "absl/strings/match.h"
#include "base/file.h"
#include "base/status.h"
#include "compiler/image_import.h"
#include "proto/task.pb.h"

namespace berth {
namespace {

using task::Task;

constexpr int64_t kMaxLabels = 1 << 20;

bool HasHead(const Json& config, std::string_view head) {
  return std::ranges::any_of(config["architectures"].Elements(), [&](const Json& name) {
    return absl::StrContains(name.String(), head);
  });
}

// A model that names no labels has two, as in transformers.
void ReadLabels(const Json& config, Task& task) {
  const Json names = config["id2label"];
  const int64_t count = names.present() ? std::ssize(names.Members())
                                        : config["num_labels"].Integer(1, kMaxLabels, 2);
  if (count < 1 || count > kMaxLabels)
    return names.Reject(absl::StrCat("and must name 1 to ", kMaxLabels, " labels"));
  for (int64_t id = 0; id < count; ++id)
    task.add_labels(names.present() ? names[absl::StrCat(id)].String()
                                    : absl::StrCat("LABEL_", id));
}

// That of the pipeline of transformers for this kind of model.
task::Activation ActivationOf(const Json& config, const Task& task) {
  if (task.kind() == Task::KIND_TOKENS) return task::ACTIVATION_SOFTMAX;
  constexpr std::string_view kSingle = "single_label_classification";
  constexpr std::string_view kMulti = "multi_label_classification";
  const std::string problem = config["problem_type"].String(kSingle);
  if (problem == "regression") return task::ACTIVATION_NONE;
  if (problem != kSingle && problem != kMulti)
    config["problem_type"].RejectAsUnsupported(
        absl::StrCat(kSingle, ", ", kMulti, " and regression"));
  return problem == kMulti || task.labels_size() == 1 ? task::ACTIVATION_SIGMOID
                                                      : task::ACTIVATION_SOFTMAX;
}

// `pipeline` is config_sentence_transformers.json. Each version of CrossEncoder has kept the
// activation in another place, and the newest one wins.
task::Activation RerankActivationOf(const Json& config, const Json& pipeline) {
  constexpr auto kClasses = std::to_array<std::pair<std::string_view, task::Activation>>(
      {{".Identity", task::ACTIVATION_NONE},
       {".Sigmoid", task::ACTIVATION_SIGMOID},
       {".Tanh", task::ACTIVATION_TANH}});
  for (const Json& setting :
       {pipeline["activation_fn"], config["sentence_transformers"]["activation_fn"],
        config["sbert_ce_default_activation_function"]}) {
    if (!setting.present()) continue;
    const std::string path = setting.String();
    for (const auto& [name, activation] : kClasses) {
      if (path.starts_with("torch.") && path.ends_with(name)) return activation;
    }
    setting.RejectAsUnsupported("torch's Identity, Sigmoid and Tanh");
  }
  return task::ACTIVATION_SIGMOID;
}

Task TaskOf(Task::Kind kind, const Json& config) {
  Task task;
  task.set_kind(kind);
  ReadLabels(config, task);
  task.set_activation(ActivationOf(config, task));
  return task;
}

absl::StatusOr<std::optional<std::string>> ReadImageTask(const std::filesystem::path& folder) {
  const std::filesystem::path processor_file = folder / "preprocessor_config.json";
  if (!Exists(folder / "config.json") || !Exists(processor_file)) return std::nullopt;
  BERTH_ASSIGN_OR_RETURN(const Json config, Json::Read(folder / "config.json"));
  // A config that was saved without its model names no architecture.
  if (config["architectures"].present() ? !HasHead(config, "ForImageClassification")
                                        : !config["id2label"].present())
    return std::nullopt;
  Task task = TaskOf(Task::KIND_IMAGE, config);
  BERTH_ASSIGN_OR_RETURN(const Json processor, Json::Read(processor_file));
  BERTH_ASSIGN_OR_RETURN(*task.mutable_image(),
                         ImportImageSettings(processor, config["model_type"].String("")));
  BERTH_RETURN_IF_ERROR(config.status());
  return task.SerializeAsString();
}

}  // namespace

absl::StatusOr<std::string> ImportTask(ModelSource& source) {
  BERTH_ASSIGN_OR_RETURN(const Json config, source.RequireJson("config.json"));
  BERTH_ASSIGN_OR_RETURN(
      const Json pipeline,
      source.OptionalJson("config_sentence_transformers.json", ModelSource::Place::kTop));
  Task task = TaskOf(
      HasHead(config, "ForTokenClassification") ? Task::KIND_TOKENS : Task::KIND_TEXT, config);
  if (task.kind() == Task::KIND_TEXT && task.labels_size() == 1)
    task.set_rerank_activation(RerankActivationOf(config, pipeline));
  if (pipeline["default_prompt_name"].present())
    pipeline["default_prompt_name"].RejectAsUnsupported();
  BERTH_RETURN_IF_ERROR(config.status());
  BERTH_RETURN_IF_ERROR(pipeline.status());
  return task.SerializeAsString();
}

std::optional<std::string> ImportImageTask(const std::filesystem::path& onnx_file,
                                           const WarningHandler& warn) {
  absl::StatusOr<std::optional<std::string>> task = ReadImageTask(onnx_file.parent_path());
  if (task.ok()) return *std::move(task);
  warn(absl::StrCat("the model will take tensors only, and no images: ", task.status().message()));
  return std::nullopt;
}

}  // namespace berth
