// Read a member that is added to a struct later only if struct_size covers it.

#include "runtime/api/berth.h"

#include "absl/cleanup/cleanup.h"
#include "base/bytes.h"
#include "base/status.h"
#include "base/utf8.h"
#include "runtime/runtime.h"

namespace berth::api {
namespace {

Status ToApi(const absl::Status& status) {
  return {static_cast<Code>(status.code()), std::string(status.message())};
}

absl::StatusOr<berth::GenerateRequest> FromApi(const GenerateRequest& given) {
  if (!given.prompt.empty() + !given.tokens.empty() + !given.messages.empty() != 1) {
    return Invalid("a request needs one of a prompt, tokens and messages");
  }
  berth::GenerateRequest request = {.prompt = given.prompt,
                                    .max_tokens = given.max_tokens,
                                    .temperature = given.temperature,
                                    .top_k = given.top_k,
                                    .top_p = given.top_p,
                                    .seed = given.seed,
                                    .stop_strings = given.stop,
                                    .ignore_stop_tokens = given.ignore_eos,
                                    .owner = given.owner};
  if (!given.tokens.empty()) request.prompt = given.tokens;
  if (!given.messages.empty()) {
    auto& messages = request.prompt.emplace<std::vector<ChatMessage>>();
    for (const Message& message : given.messages)
      messages.push_back({message.role, message.content});
  }
  return request;
}

absl::Status Stream(berth::Runtime& runtime, const std::string& model, const GenerateRequest& given,
                    const std::function<bool(const Token&)>& on_token) {
  BERTH_ASSIGN_OR_RETURN(const berth::GenerateRequest request, FromApi(given));
  BERTH_ASSIGN_OR_RETURN(const std::shared_ptr<Answer> answer, runtime.Generate(model, request));
  const absl::Cleanup cancel = [&] { answer->Cancel(); };
  while (true) {
    AnswerPart part = answer->Next();
    BERTH_RETURN_IF_ERROR(part.status);
    const char* reason = !part.is_last                               ? ""
                         : part.finish_reason == FinishReason::kStop ? "stop"
                                                                     : "length";
    if (!on_token({part.token.value(), std::move(part.text), reason}) || part.is_last)
      return absl::OkStatus();
  }
}

absl::StatusOr<std::vector<HostTensor>> OutputsOf(
    const absl::StatusOr<std::shared_ptr<Answer>>& answer) {
  BERTH_RETURN_IF_ERROR(answer.status());
  AnswerPart part = (*answer)->Next();
  BERTH_RETURN_IF_ERROR(part.status);
  return std::move(part.outputs);
}

}  // namespace

struct Runtime::Core {
  std::unique_ptr<berth::Runtime> runtime;
};

Runtime::Runtime(std::unique_ptr<Core> core) : core_(std::move(core)) {}

Runtime::~Runtime() = default;

Result<std::unique_ptr<Runtime>> Runtime::Create(const RuntimeOptions& options) {
  auto runtime = berth::Runtime::Create({.drivers = options.drivers,
                                         .threads = options.threads,
                                         .allow_native = options.allow_native});
  if (!runtime.ok()) return {ToApi(runtime.status())};
  return {{}, std::unique_ptr<Runtime>(new Runtime(std::make_unique<Core>(*std::move(runtime))))};
}

Status Runtime::Load(const std::string& name, const std::string& path, const LoadOptions& options) {
  return ToApi(core_->runtime->Load({.name = name,
                                     .path = path,
                                     .chips = options.chips,
                                     .kv_tokens = options.kv_tokens,
                                     .replace = options.replace}));
}

Status Runtime::Unload(const std::string& name) { return ToApi(core_->runtime->Unload(name)); }

Status Runtime::Generate(const std::string& model, const GenerateRequest& request,
                         const std::function<bool(const Token&)>& on_token) {
  return ToApi(Stream(*core_->runtime, model, request, on_token));
}

Result<std::vector<Tensor>> Runtime::Infer(const std::string& model,
                                           const std::vector<Tensor>& inputs) {
  std::vector<HostTensor> tensors;
  for (const Tensor& input : inputs) {
    auto tensor = HostTensor::Named(input.name, input.type, input.shape, input.data);
    if (!tensor.ok()) return {ToApi(tensor.status())};
    tensors.push_back(*std::move(tensor));
  }
  auto outputs = OutputsOf(core_->runtime->Infer(model, tensors));
  if (!outputs.ok()) return {ToApi(outputs.status())};
  Result<std::vector<Tensor>> result;
  for (HostTensor& output : *outputs) {
    result.value.push_back(
        {output.name, std::string(output.type_name()), output.shape, std::move(output.bytes)});
  }
  return result;
}

Result<std::vector<float>> Runtime::Embed(const std::string& model, const std::string& text) {
  const auto outputs = OutputsOf(core_->runtime->Embed(model, {.text = text}));
  if (!outputs.ok()) return {ToApi(outputs.status())};
  const std::span values = ViewAs<float>(AsBytes(outputs->front().bytes));
  return {{}, {values.begin(), values.end()}};
}

void Runtime::ForEachChip(const std::function<void(const Chip&)>& visit) const {
  for (const ChipReport& chip : core_->runtime->Health()) {
    visit({chip.id, std::string(NameOf(chip.state)), chip.reason, chip.reset_domain,
           chip.memory_bytes, chip.memory_used_bytes, chip.resets});
  }
}

Status Runtime::Reset(const std::string& chip) { return ToApi(core_->runtime->Reset(chip)); }

}  // namespace berth::api
