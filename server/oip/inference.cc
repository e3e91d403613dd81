#include "server/oip/inference.h"

#include <algorithm>
#include <utility>

#include "base/json_keys.h"
#include "base/status.h"
#include "base/utf8.h"
#include "server/admission/json_size.h"
#include "server/batch.h"
#include "server/oip/classification.h"
#include "server/oip/parameters.h"
#include "server/oip/tensors.h"
#include "server/sampling_json.h"

namespace berth::oip {
namespace {

using Request = inference::ModelInferRequest;

constexpr const char* kSamplingInput = "sampling_parameters";
// Every response says whether it is the last, so the third changes nothing.
constexpr std::array<std::string_view, 3> kProtocolKeys = {"priority", "timeout",
                                                           "triton_enable_empty_final_response"};

// As in Triton, 1 is the highest priority and 0 the default.
Urgency ReadUrgency(const Json& parameters, Urgency urgency) {
  const int64_t priority = parameters["priority"].Integer(0, INT32_MAX, 0);
  urgency.priority = priority == 1  ? Priority::kHigh
                     : priority > 2 ? Priority::kLow
                                    : Priority::kNormal;
  const std::chrono::microseconds timeout(parameters["timeout"].Integer(0, 10'000'000'000'000, 0));
  if (timeout.count() > 0)
    urgency.deadline = std::min<Time>(urgency.deadline, std::chrono::steady_clock::now() + timeout);
  return urgency;
}

// What all of one request's responses share.
struct Envelope {
  absl::StatusOr<Response> Wrap(std::vector<HostTensor> outputs, Response response = {}) const {
    inference::ModelInferResponse& message = response.message;
    message.set_model_name(model);
    message.set_model_version(kModelVersion);
    message.set_id(id);
    if (is_in_stream)
      (*message.mutable_parameters())["triton_final_response"].set_bool_param(response.is_last);
    BERTH_ASSIGN_OR_RETURN(outputs, SelectOutputs(std::move(outputs), wanted));
    for (HostTensor& output : outputs) AddOutput(std::move(output), message);
    return response;
  }

  std::string model;
  std::string id;
  bool is_in_stream = false;
  std::vector<std::string> wanted;  // Empty for all outputs.
};

using Polled = absl::StatusOr<std::optional<Response>>;

Responses ResponsesOf(Batch batch, Envelope envelope) {
  return [batch = std::move(batch), envelope = std::move(envelope)]() mutable -> Polled {
    BERTH_ASSIGN_OR_RETURN(std::optional<Batch::Result> result, batch.Poll());
    if (!result) return std::nullopt;
    return envelope.Wrap(result->classifications.empty()
                             ? std::move(result->outputs)
                             : ClassifierOutputs(result->classifications));
  };
}

// Tokens that have not been sent yet.
struct Generation {
  std::vector<HostTensor> Outputs() const {
    return {TextTensor("text_output", {&text, 1}),
            TensorOf<int32_t>("output_ids", BERTH_TYPE_I32, {static_cast<uint32_t>(tokens.size())},
                              tokens)};
  }

  std::string text;
  std::vector<int32_t> tokens;
};

// A response for each token if it `streams`, or else one for all of them.
Responses ResponsesOf(PolledRelay relay, Envelope envelope, bool streams) {
  return [relay = std::move(relay), envelope = std::move(envelope), streams,
          unsent = Generation()]() mutable -> Polled {
    while (true) {
      BERTH_ASSIGN_OR_RETURN(const std::optional<AnswerPart> part, relay.Poll());
      if (!part) return std::nullopt;
      unsent.text += part->text;
      unsent.tokens.push_back(part->token.value());
      if (!part->is_last && !streams) continue;
      Response response = {.is_last = part->is_last};
      auto& parameters = *response.message.mutable_parameters();
      if (streams) parameters["token"].set_int64_param(unsent.tokens.back());
      if (streams && part->start) {
        parameters["seed"].set_string_param(absl::StrCat(part->start->seed));
        parameters["digest"].set_string_param(part->start->digest);
      }
      if (part->is_last) {
        parameters["finish_reason"].set_string_param(
            part->finish_reason == FinishReason::kStop ? "stop" : "length");
        parameters["prompt_tokens"].set_int64_param(
            static_cast<int64_t>(relay.answer().prompt_tokens()));
      }
      return envelope.Wrap(std::exchange(unsent, {}).Outputs(), std::move(response));
    }
  };
}

// Checks one request against its model's ports, and starts it.
class Exchange {
 public:
  Exchange(const Call& call, const Request& request, Inputs inputs, Json parameters)
      : call_(call),
        request_(request),
        inputs_(std::move(inputs)),
        parameters_(std::move(parameters)),
        urgency_(ReadUrgency(parameters_, call.urgency)),
        envelope_{request.model_name(), request.id(), call.is_in_stream} {}

  absl::StatusOr<Responses> Start(const ModelSignature& ports) {
    BERTH_RETURN_IF_ERROR(CheckNames(ports));
    const bool has_text = !inputs_.texts.empty();
    std::vector<std::string_view> keys(kProtocolKeys.begin(), kProtocolKeys.end());
    if (ports.generates) {
      keys.insert(keys.end(), kSamplingKeys.begin(), kSamplingKeys.end());
      keys.insert(keys.end(), {"stream", "chat", "system", "resume"});
    } else if (has_text) {
      keys.emplace_back("truncate");
    }
    AllowOnly(parameters_, keys);
    const bool truncate = parameters_["truncate"].Bool(false);
    BERTH_RETURN_IF_ERROR(parameters_.status());
    if (ports.generates) return Generate();
    if (!has_text) {
      BERTH_ASSIGN_OR_RETURN(Batch batch,
                             Batch::Infer(call_.session, request_.model_name(),
                                          std::move(inputs_.tensors), urgency_, call_.wake));
      return ResponsesOf(std::move(batch), envelope_);
    }
    if (!inputs_.tensors.empty())
      return Invalid("give ", inputs_.texts.begin()->first, " or tensors, not both");
    if (ports.classifies != ModelSignature::Classifies::kNothing) {
      BERTH_ASSIGN_OR_RETURN(
          Batch batch, StartClassifying(call_.session, request_.model_name(), std::move(inputs_),
                                        {{.truncate = truncate}, urgency_}, call_.wake));
      return ResponsesOf(std::move(batch), envelope_);
    }
    BERTH_ASSIGN_OR_RETURN(
        Batch batch,
        Batch::Embed(call_.session, request_.model_name(), std::move(inputs_.texts[kTextInput]),
                     {.truncate = truncate, .urgency = urgency_}, call_.wake));
    return ResponsesOf(std::move(batch), envelope_);
  }

 private:
  absl::Status CheckNames(const ModelSignature& ports) {
    for (const Request::InferInputTensor& input : request_.inputs()) {
      const auto port = std::ranges::find(ports.inputs, input.name(), &ModelSignature::Port::name);
      // A model's other programs may have ports of their own.
      if (port == ports.inputs.end() && !ports.generates && input.datatype() != "BYTES") continue;
      if (port == ports.inputs.end())
        return Invalid("the model has no input ", Quoted(input.name()),
                       ". Its metadata lists them.");
      if ((port->type == "text") != (input.datatype() == "BYTES")) {
        return Invalid("input ", Quoted(input.name()), " is ", input.datatype(), ", and must be ",
                       DatatypeOf(port->type));
      }
    }
    for (const Request::InferRequestedOutputTensor& output : request_.outputs()) {
      if (!output.parameters().empty())
        return Unimplemented("Berth does not implement the output parameter ",
                             Quoted(output.parameters().begin()->first));
      envelope_.wanted.push_back(output.name());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<GenerateRequest> ReadGeneration() {
    const auto ids = std::ranges::find(inputs_.tensors, "input_ids", &HostTensor::name);
    const std::vector<std::string>& texts = inputs_.texts[kTextInput];
    const bool has_ids = ids != inputs_.tensors.end();
    const auto is_one_row = [](const HostTensor& tensor) {
      return tensor.shape.empty() || tensor.bytes.size() == tensor.shape.back() * sizeof(int32_t);
    };
    if (texts.size() + has_ids != 1 ||
        (has_ids && (ids->type != BERTH_TYPE_I32 || !is_one_row(*ids)))) {
      return Invalid("a generation takes one prompt: a string in ", kTextInput,
                     ", or a row of integers in input_ids");
    }
    GenerateRequest request = {.urgency = urgency_};
    const bool is_chat = parameters_["chat"].Bool(false) || parameters_["system"].present();
    if (has_ids) {
      if (is_chat) return Invalid("a chat takes ", kTextInput, ", not input_ids");
      const std::span tokens = ViewAs<int32_t>(AsBytes(ids->bytes));
      request.prompt = std::vector(tokens.begin(), tokens.end());
    } else if (is_chat) {
      auto& messages = request.prompt.emplace<std::vector<ChatMessage>>();
      if (parameters_["system"].present())
        messages.push_back({"system", parameters_["system"].String()});
      messages.push_back({"user", texts[0]});
    } else {
      request.prompt = texts[0];
    }
    ReadSampling(parameters_, request);
    for (const std::string& text : inputs_.texts[kSamplingInput]) {
      BERTH_ASSIGN_OR_RETURN(const Json sampling, ParseParameters(text, kSamplingInput));
      AllowOnly(sampling, {kSamplingKeys.begin(), kSamplingKeys.end()});
      ReadSampling(sampling, request);
      BERTH_RETURN_IF_ERROR(sampling.status());
    }
    if (!parameters_["resume"].present()) return request;
    const std::string text = parameters_["resume"].String();
    BERTH_RETURN_IF_ERROR(ParsedJsonSize(text, "resume").status());
    BERTH_ASSIGN_OR_RETURN(const Json checkpoint, Json::Parse(text, "resume"));
    ReadCheckpoint(checkpoint, request);
    BERTH_RETURN_IF_ERROR(checkpoint.status());
    return request;
  }

  absl::StatusOr<Responses> Generate() {
    BERTH_ASSIGN_OR_RETURN(GenerateRequest request, ReadGeneration());
    const auto flag = std::ranges::find(inputs_.tensors, "stream", &HostTensor::name);
    const bool streams =
        parameters_["stream"].Bool(true) && call_.is_in_stream &&
        (flag == inputs_.tensors.end() || flag->bytes.find_first_not_of('\0') != std::string::npos);
    BERTH_RETURN_IF_ERROR(parameters_.status());
    BERTH_RETURN_IF_ERROR(SelectOutputs(Generation().Outputs(), envelope_.wanted).status());
    BERTH_ASSIGN_OR_RETURN(auto answer,
                           call_.session.Generate(request_.model_name(), std::move(request)));
    return ResponsesOf(PolledRelay(std::move(answer), call_.wake), envelope_, streams);
  }

  const Call& call_;
  const Request& request_;
  Inputs inputs_;
  const Json parameters_;
  const Urgency urgency_;
  Envelope envelope_;
};

}  // namespace

absl::StatusOr<ModelSignature> PortsOf(const Session& session, const std::string& model,
                                       std::string_view version) {
  BERTH_ASSIGN_OR_RETURN(ModelSignature ports, session.Describe(model));
  if (!version.empty() && version != kModelVersion) {
    return Error(absl::StatusCode::kNotFound, "the model ", Quoted(model), " has the version ",
                 kModelVersion, ", not ", Quoted(version));
  }
  if (ports.generates) {
    ports.inputs = {{"input_ids", "i32", {-1}, true},
                    {"stream", "bool", {1}, true},
                    {kSamplingInput, "text", {1}, true}};
    ports.outputs = {{"text_output", "text", {1}}, {"output_ids", "i32", {-1}}};
  }
  if (ports.classifies != ModelSignature::Classifies::kNothing) {
    AddClassifierPorts(ports);
  } else if (ports.knows_text) {
    for (ModelSignature::Port& port : ports.inputs) port.optional = true;
    ports.inputs.push_back({kTextInput, "text", {ports.generates ? 1 : -1}, true});
  }
  return ports;
}

absl::StatusOr<Responses> Infer(const Call& call, const Request& request) {
  BERTH_RETURN_IF_ERROR(call.session.Need(Role::kInference));
  BERTH_ASSIGN_OR_RETURN(ModelSignature ports,
                         PortsOf(call.session, request.model_name(), request.model_version()));
  BERTH_ASSIGN_OR_RETURN(Inputs inputs, ReadInputs(request));
  BERTH_ASSIGN_OR_RETURN(Json parameters, ParametersOf(request));
  const Session session = call.session.WithRequestId(request.id());
  const Call named = {session, call.urgency, call.wake, call.is_in_stream};
  return Exchange(named, request, std::move(inputs), std::move(parameters)).Start(ports);
}

}  // namespace berth::oip
