#include "server/relay.h"

#include <algorithm>
#include <deque>

#include "base/status.h"
#include "base/utf8.h"
#include "kernels/tensor.h"
#include "server/limits.h"

namespace berth {
namespace {

// Of one call, so that it fills two batches and leaves the queue's room to others.
constexpr size_t kMostInFlight = 32;

struct Stack {
  std::vector<HostTensor> outputs;
  size_t tokens = 0;
};

// Starts `count` requests, and joins their outputs along the first dimension.
absl::StatusOr<Stack> RunAll(size_t count, const std::function<Session::Started(size_t)>& start,
                             const HasLeft& has_left) {
  if (count == 0 || count > kMaxBatch)
    return Invalid("a batch has 1 to ", kMaxBatch, " inputs, not ", count);
  Stack stack;
  std::deque<Relay> relays;
  for (size_t started = 0; started < count || !relays.empty(); relays.pop_front()) {
    for (; started < count && relays.size() < kMostInFlight; ++started) {
      const Session::Started answer = start(started);
      if (absl::IsResourceExhausted(answer.status()) && !relays.empty()) break;
      BERTH_RETURN_IF_ERROR(count > 1 && absl::IsInvalidArgument(answer.status())
                                ? Annotate(answer.status(), absl::StrCat("item ", started))
                                : answer.status());
      relays.emplace_back(*answer, has_left);
    }
    if (count > 1 && has_left()) return absl::CancelledError("the client left");
    BERTH_ASSIGN_OR_RETURN(AnswerPart part, relays.front().Next());
    stack.tokens += relays.front().answer().prompt_tokens();
    if (stack.outputs.empty()) {
      stack.outputs = std::move(part.outputs);
      uint64_t bytes = 0;
      for (const HostTensor& output : stack.outputs) bytes += count * output.bytes.size();
      if (count == 1 || bytes <= kMaxMessageBytes) continue;
      return Invalid("the outputs would have ", FormatBytes(bytes), ", and the limit is ",
                     FormatBytes(kMaxMessageBytes), ". Send smaller batches.");
    }
    const auto matches = [](const HostTensor& all, const HostTensor& one) {
      return all.name == one.name &&
             all.bytes.size() == one.bytes.size() * all.tensor.dimensions[0];
    };
    if (!std::ranges::equal(stack.outputs, part.outputs, matches))
      return absl::UnavailableError("the model was replaced by one of another shape");
    for (size_t i = 0; i < part.outputs.size(); ++i) {
      stack.outputs[i].bytes += part.outputs[i].bytes;
      ++stack.outputs[i].tensor.dimensions[0];
    }
  }
  return stack;
}

// 1 unless the inputs are whole, and are several runs of the model.
size_t RowsOf(std::span<const HostTensor> inputs, const ModelSignature& signature) {
  const auto is_one_row = [](const ModelSignature::Port& port) {
    return port.shape.size() > 1 && port.shape[0] == 1;
  };
  const auto is_whole = [&](const HostTensor& input) {
    return CheckTensor(input.tensor).ok() && input.bytes.size() == TensorBytes(input.tensor) &&
           input.tensor.dimensions[0] == inputs[0].tensor.dimensions[0];
  };
  const bool is_batch = !inputs.empty() && !signature.generates &&
                        std::ranges::all_of(signature.inputs, is_one_row) &&
                        std::ranges::all_of(signature.outputs, is_one_row) &&
                        std::ranges::all_of(inputs, is_whole);
  return is_batch ? inputs[0].tensor.dimensions[0] : 1;
}

}  // namespace

absl::StatusOr<AnswerPart> Relay::Next() {
  while (true) {
    std::optional<AnswerPart> part = answer_->NextWithin(kPollInterval);
    if (const Time now = std::chrono::steady_clock::now(); now >= next_look_) {
      if (has_left_()) return absl::CancelledError("the client left");
      next_look_ = now + kPollInterval;
    }
    if (!part) continue;
    BERTH_RETURN_IF_ERROR(part->status);
    return *std::move(part);
  }
}

absl::StatusOr<std::vector<HostTensor>> InferBatch(const Session& session, const std::string& model,
                                                   std::span<const HostTensor> inputs,
                                                   Urgency urgency, const HasLeft& has_left) {
  BERTH_RETURN_IF_ERROR(session.Need(Role::kInference));
  BERTH_ASSIGN_OR_RETURN(const ModelSignature signature, session.Describe(model));
  const size_t rows = RowsOf(inputs, signature);
  const auto start = [&](size_t row) {
    if (rows == 1) return session.Infer(model, inputs, urgency);
    std::vector<HostTensor> slices;
    for (const HostTensor& input : inputs) {
      const size_t bytes = input.bytes.size() / rows;
      slices.emplace_back(input.name, input.tensor, input.bytes.substr(row * bytes, bytes))
          .tensor.dimensions[0] = 1;
    }
    return session.Infer(model, slices, urgency);
  };
  BERTH_ASSIGN_OR_RETURN(Stack stack, RunAll(rows, start, has_left));
  return std::move(stack.outputs);
}

absl::StatusOr<Embeddings> EmbedBatch(const Session& session, const std::string& model,
                                      std::span<const std::string> texts, EmbedRequest settings,
                                      const HasLeft& has_left) {
  const auto start = [&](size_t index) {
    settings.text = texts[index];
    return session.Embed(model, settings);
  };
  BERTH_ASSIGN_OR_RETURN(Stack stack, RunAll(texts.size(), start, has_left));
  return Embeddings{std::move(stack.outputs[0]), stack.tokens};
}

absl::StatusOr<std::vector<HostTensor>> SelectOutputs(std::vector<HostTensor> outputs,
                                                      std::span<const std::string> names) {
  if (names.empty()) return outputs;
  std::vector<HostTensor> selected;
  for (const std::string& name : names) {
    if (std::ranges::count(selected, name, &HostTensor::name) > 0) continue;
    const auto found = std::ranges::find(outputs, name, &HostTensor::name);
    if (found == outputs.end())
      return Invalid("the model has no output ", Quoted(name),
                     ". `berth inspect` lists its ports.");
    selected.push_back({name, found->tensor, std::move(found->bytes)});
  }
  return selected;
}

}  // namespace berth
