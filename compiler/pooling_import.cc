#include "compiler/pooling_import.h"

#include "base/status.h"

namespace berth {
namespace {

absl::Status ReadPooling(const Json& config, Encoder& encoder) {
  // Newer files name the mode, and older ones have a flag for each.
  std::vector<std::string> modes;
  for (const Json& setting : config.Members()) {
    if (setting.name() == "pooling_mode") modes.push_back(setting.String());
    if (setting.name().starts_with("pooling_mode_") && setting.Bool(false))
      modes.emplace_back(setting.name());
    if (modes.empty()) continue;
    encoder.pools_first_token = modes[0] == "cls" || modes[0] == "pooling_mode_cls_token";
    const bool is_mean = modes[0] == "mean" || modes[0] == "pooling_mode_mean_tokens";
    if (modes.size() > 1 || (!encoder.pools_first_token && !is_mean)) {
      setting.RejectAsUnsupported("mean pooling and CLS pooling, one at a time");
    }
  }
  return config.status();
}

}  // namespace

absl::Status ImportPooling(ModelSource& source, Encoder& encoder) {
  BERTH_ASSIGN_OR_RETURN(const Json settings, source.OptionalJson("sentence_bert_config.json"));
  encoder.trained_length = settings["max_seq_length"].Integer(2, INT32_MAX, 0);
  if (settings["do_lower_case"].Bool(false)) settings["do_lower_case"].RejectAsUnsupported();
  BERTH_RETURN_IF_ERROR(settings.status());

  BERTH_ASSIGN_OR_RETURN(const auto path, source.Find("modules.json"));
  if (!path) return absl::OkStatus();
  BERTH_ASSIGN_OR_RETURN(const Json modules, Json::Read(*path, Json::Root::kList));
  for (const Json& module : modules.Elements()) {
    const std::string type = module["type"].String();
    if (type.ends_with(".Normalize")) {
      encoder.normalizes = true;
    } else if (type.ends_with(".Pooling")) {
      BERTH_ASSIGN_OR_RETURN(const Json pooling,
                             source.RequireJson(module["path"].String() + "/config.json"));
      BERTH_RETURN_IF_ERROR(ReadPooling(pooling, encoder));
    } else if (!type.ends_with(".Transformer")) {
      module["type"].RejectAsUnsupported("the Transformer, Pooling and Normalize modules");
    }
  }
  return modules.status();
}

}  // namespace berth
