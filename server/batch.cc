#include "server/batch.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/utf8.h"
#include "kernels/tensor.h"
#include "server/limits.h"

namespace berth {
namespace {

// Of one call, so that it fills two batches and leaves the queue's room to others.
constexpr size_t kMostInFlight = 32;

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

absl::StatusOr<Batch> Batch::Infer(const Session& session, const std::string& model,
                                   std::vector<HostTensor> inputs, Urgency urgency,
                                   std::function<void()> wake) {
  BERTH_ASSIGN_OR_RETURN(const ModelSignature signature, session.Describe(model));
  const size_t rows = RowsOf(inputs, signature);
  auto start = [session, model, inputs = std::move(inputs), urgency, rows](size_t row) {
    if (rows == 1) return session.Infer(model, inputs, urgency);
    std::vector<HostTensor> slices;
    for (const HostTensor& input : inputs) {
      const size_t bytes = input.bytes.size() / rows;
      slices.emplace_back(input.name, input.tensor, input.bytes.substr(row * bytes, bytes))
          .tensor.dimensions[0] = 1;
    }
    return session.Infer(model, slices, urgency);
  };
  return Create(rows, std::move(start), std::move(wake));
}

absl::StatusOr<Batch> Batch::Embed(const Session& session, const std::string& model,
                                   std::vector<std::string> texts, EmbedRequest settings,
                                   std::function<void()> wake) {
  const size_t count = texts.size();
  auto start = [session, model, texts = std::move(texts),
                settings = std::move(settings)](size_t index) mutable {
    settings.text = texts[index];
    return session.Embed(model, settings);
  };
  return Create(count, std::move(start), std::move(wake));
}

absl::StatusOr<Batch> Batch::Create(size_t count, Start start, std::function<void()> wake) {
  if (count == 0 || count > kMaxBatch)
    return Invalid("a batch has 1 to ", kMaxBatch, " inputs, not ", count);
  return Batch(count, std::move(start), std::move(wake));
}

absl::StatusOr<std::optional<Batch::Result>> Batch::Poll() {
  for (; done_ < count_; ++done_) {
    BERTH_RETURN_IF_ERROR(StartMore());
    absl::StatusOr<std::optional<AnswerPart>> part = running_.front().Poll();
    if (!part.ok()) return Naming(done_, part.status());
    if (!part->has_value()) return std::nullopt;
    result_.tokens += running_.front().answer().prompt_tokens();
    BERTH_RETURN_IF_ERROR(Join(std::move((*part)->outputs)));
    running_.pop_front();
  }
  return std::move(result_);
}

absl::Status Batch::StartMore() {
  while (done_ + running_.size() < count_ && running_.size() < kMostInFlight) {
    const size_t item = done_ + running_.size();
    Session::Started answer = start_(item);
    // The model's queue is full, and has room again when one of these ends.
    if (absl::IsResourceExhausted(answer.status()) && !running_.empty()) break;
    if (!answer.ok()) return Naming(item, answer.status());
    running_.emplace_back(*std::move(answer), wake_);
  }
  return absl::OkStatus();
}

absl::Status Batch::Join(std::vector<HostTensor> outputs) {
  if (done_ == 0) {
    result_.outputs = std::move(outputs);
    uint64_t bytes = 0;
    for (const HostTensor& output : result_.outputs) bytes += count_ * output.bytes.size();
    if (count_ == 1 || bytes <= kMaxMessageBytes) return absl::OkStatus();
    return Invalid("the outputs would have ", FormatBytes(bytes), ", and the limit is ",
                   FormatBytes(kMaxMessageBytes), ". Send smaller batches.");
  }
  const auto matches = [](const HostTensor& all, const HostTensor& one) {
    return all.name == one.name && all.bytes.size() == one.bytes.size() * all.tensor.dimensions[0];
  };
  if (!std::ranges::equal(result_.outputs, outputs, matches))
    return absl::UnavailableError("the model was replaced by one of another shape");
  for (size_t i = 0; i < outputs.size(); ++i) {
    result_.outputs[i].bytes += outputs[i].bytes;
    ++result_.outputs[i].tensor.dimensions[0];
  }
  return absl::OkStatus();
}

absl::Status Batch::Naming(size_t item, const absl::Status& status) const {
  return count_ > 1 && absl::IsInvalidArgument(status)
             ? Annotate(status, absl::StrCat("item ", item))
             : status;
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
