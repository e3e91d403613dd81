#include "server/oip/repository.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/json_keys.h"
#include "base/sha.h"
#include "base/status.h"
#include "base/utf8.h"
#include "server/admission/json_size.h"
#include "server/oip/inference.h"
#include "server/oip/tensors.h"

namespace berth::oip {
namespace {

using Port = ModelSignature::Port;

constexpr std::string_view kPlatform = "berth";

// Batch::Infer() takes any number of rows where every port has one.
ModelSignature WithAnyRows(ModelSignature ports) {
  if (!ports.takes_rows) return ports;
  for (std::vector<Port>* side : {&ports.inputs, &ports.outputs}) {
    for (Port& port : *side) port.shape[0] = -1;
  }
  return ports;
}

template <typename Message>
void Configure(const Port& port, Message& message) {
  inference::DataType type = inference::TYPE_STRING;
  inference::DataType_Parse(absl::StrCat("TYPE_", DatatypeOf(port.type)), &type);
  message.set_name(port.name);
  message.set_data_type(type);
  message.mutable_dims()->Add(port.shape.begin(), port.shape.end());
}

std::string_view StateOf(const ModelReport& model) {
  if (IsReady(model)) return "READY";
  if (model.state < ModelState::kReady) return "LOADING";
  return model.state == ModelState::kDraining || model.state == ModelState::kUnloading
             ? "UNLOADING"
             : "UNAVAILABLE";
}

// A parameter is {"string_value": "..."} in Triton's form, or just the string.
std::string ValueOf(const Json& parameter) {
  return parameter.is_object() ? parameter["string_value"].String() : parameter.String("");
}

absl::Status ReadConfig(std::string_view text, LoadRequest& request) {
  BERTH_RETURN_IF_ERROR(ParsedJsonSize(text, "the config").status());
  BERTH_ASSIGN_OR_RETURN(const Json config, Json::Parse(text, "the config"));
  for (const Json& group : config["instance_group"].Elements()) {
    if (group["gpus"].present()) group["gpus"].RejectAsUnsupported("parameters.chips");
    AllowOnly(group, {"name", "count", "kind"});
    const std::string kind = group["kind"].String("KIND_AUTO");
    if (kind != "KIND_AUTO" && kind != "KIND_GPU")
      group["kind"].RejectAsUnsupported("KIND_AUTO and KIND_GPU");
    request.replicas += group["count"].Integer(1, kMaxReplicas, 1);
  }
  // ModelConfig() gives the last four too. They describe the calbin, and a load cannot change them.
  AllowOnly(config,
            {"name", "backend", "platform", "default_model_filename", "instance_group",
             "parameters", "input", "output", "model_transaction_policy", "max_batch_size"});
  if (config["max_batch_size"].Integer(0, INT32_MAX, 0) != 0)
    config["max_batch_size"].RejectAsUnsupported("0, and batches requests by itself");
  for (const char* key : {"backend", "platform"}) {
    if (config[key].String(kPlatform) != kPlatform) config[key].RejectAsUnsupported(kPlatform);
  }
  if (config["name"].String(request.name) != request.name)
    config["name"].Reject("which is not the model's name");
  request.path = config["default_model_filename"].String("");
  const Json parameters = config["parameters"];
  AllowOnly(parameters, {"chips", "virtual_device", "kv_tokens"});
  request.chips =
      absl::StrSplit(ValueOf(parameters["chips"]), absl::ByAnyChar(", "), absl::SkipEmpty());
  request.virtual_device = ValueOf(parameters["virtual_device"]);
  if (parameters["kv_tokens"].present() &&
      !absl::SimpleAtoi(ValueOf(parameters["kv_tokens"]), &request.kv_tokens)) {
    parameters["kv_tokens"].Reject("and must hold a whole number");
  }
  return config.status();
}

}  // namespace

bool IsReady(const ModelReport& model) {
  return model.state == ModelState::kReady || model.state == ModelState::kRecovering ||
         model.state == ModelState::kStandby || model.is_waking();
}

absl::Status ModelMetadata(const Session& session, const inference::ModelMetadataRequest& request,
                           inference::ModelMetadataResponse& response) {
  BERTH_ASSIGN_OR_RETURN(ModelSignature ports, PortsOf(session, request.name(), request.version()));
  ports = WithAnyRows(std::move(ports));
  response.set_name(request.name());
  response.add_versions(kModelVersion);
  response.set_platform(kPlatform);
  for (const auto& [side, messages] : {std::pair(&ports.inputs, response.mutable_inputs()),
                                       {&ports.outputs, response.mutable_outputs()}}) {
    for (const Port& port : *side) {
      auto& message = *messages->Add();
      message.set_name(port.name);
      message.set_datatype(DatatypeOf(port.type));
      message.mutable_shape()->Add(port.shape.begin(), port.shape.end());
    }
  }
  return absl::OkStatus();
}

absl::Status ModelConfig(const Session& session, const inference::ModelConfigRequest& request,
                         inference::ModelConfig& config) {
  BERTH_ASSIGN_OR_RETURN(ModelSignature ports, PortsOf(session, request.name(), request.version()));
  ports = WithAnyRows(std::move(ports));
  config.set_name(request.name());
  config.set_platform(kPlatform);
  config.set_backend(kPlatform);
  config.mutable_model_transaction_policy()->set_decoupled(ports.generates);
  for (const Port& port : ports.inputs) {
    Configure(port, *config.add_input());
    config.mutable_input()->rbegin()->set_optional(port.optional);
  }
  for (const Port& port : ports.outputs) Configure(port, *config.add_output());
  BERTH_ASSIGN_OR_RETURN(const ModelReport model, session.Model(request.name()));
  auto& parameters = *config.mutable_parameters();
  parameters["chips"].set_string_value(absl::StrJoin(model.chips, ","));
  // Without it, loading this config would take the model out of its virtual device.
  if (!model.virtual_device.empty())
    parameters["virtual_device"].set_string_value(model.virtual_device);
  return absl::OkStatus();
}

void Index(const Session& session, bool only_ready, inference::RepositoryIndexResponse& response) {
  std::set<std::string> others = only_ready ? std::set<std::string>() : session.LoadableNames();
  for (const ModelReport& model : session.Models()) {
    others.erase(model.name);
    if (only_ready && !IsReady(model)) continue;
    auto& entry = *response.add_models();
    entry.set_name(model.name);
    entry.set_version(kModelVersion);
    entry.set_state(StateOf(model));
    entry.set_reason(Printable(model.reason));
  }
  for (const std::string& name : others) response.add_models()->set_name(name);
}

absl::Status Load(const Session& session, const inference::RepositoryModelLoadRequest& request,
                  const Wait& wait) {
  BERTH_RETURN_IF_ERROR(session.Need(Role::kAdmin));
  LoadRequest load = {.name = request.model_name(), .replace = true};
  std::optional<UploadPart> file;
  for (const auto& [key, value] : request.parameters()) {
    if (key == "config") {
      BERTH_RETURN_IF_ERROR(ReadConfig(value.string_param(), load));
    } else if (key.starts_with("file:") && !file) {
      file = {value.bytes_param()};
    } else {
      return Invalid("a load takes a config and one file, and not ", Quoted(key));
    }
  }
  if (file) {
    // It is stored under the model's name, whatever the client calls it.
    const std::string hash = Sha256Hex(file->data);
    file->sha256 = hash;
    load.path = load.name + ".calbin";
    BERTH_ASSIGN_OR_RETURN(auto incoming, session.BeginUpload({load.name, file->data.size()}));
    const absl::Status added = incoming->Add(*file, std::chrono::steady_clock::now());
    BERTH_RETURN_IF_ERROR(session.EndUpload(std::move(incoming), added));
  }
  return session.Load(load, wait);
}

}  // namespace berth::oip
