#include "server/batch.h"

#include <algorithm>
#include <utility>

#include "base/mutex.h"
#include "base/status.h"
#include "base/utf8.h"
#include "server/limits.h"

namespace berth {
namespace {

// Of one call, so that it fills two batches and leaves the queue's room to others.
constexpr size_t kMostInFlight = 32;

// Lets a thread sleep until it is woken. A wake that comes first is not lost.
class Wakeup {
 public:
  void Wake() {
    const MutexLock lock(mutex_);
    is_woken_ = true;
    woken_.NotifyOne();
  }

  void SleepUntil(Time deadline) {
    const MutexLock lock(mutex_);
    while (!std::exchange(is_woken_, false) && woken_.WaitUntil(mutex_, deadline)) {
    }
  }

 private:
  Mutex mutex_;
  CondVar woken_;
  bool is_woken_ ABSL_GUARDED_BY(mutex_) = false;
};

absl::Status Replaced() {
  return absl::UnavailableError("the model was replaced by one of another shape");
}

// 1 unless the inputs are whole, and are several runs of the model.
size_t RowsOf(std::span<const HostTensor> inputs, const ModelSignature& signature) {
  const auto is_whole = [&](const HostTensor& input) {
    return input.Check().ok() && !input.shape.empty() && input.shape[0] == inputs[0].shape[0];
  };
  const bool is_batch =
      !inputs.empty() && signature.takes_rows && std::ranges::all_of(inputs, is_whole);
  return is_batch ? inputs[0].shape[0] : 1;
}

}  // namespace

absl::StatusOr<Batch> Batch::Infer(const Session& session, const std::string& model,
                                   std::vector<HostTensor> inputs, Urgency urgency,
                                   std::function<void()> wake) {
  BERTH_ASSIGN_OR_RETURN(const ModelSignature signature, session.Describe(model));
  const auto run = [session, model, urgency](std::span<const HostTensor> row) {
    return session.Infer(model, row, urgency);
  };
  return ForRows(signature, std::move(inputs), run, std::move(wake));
}

absl::StatusOr<Batch> Batch::ForRows(const ModelSignature& signature,
                                     std::vector<HostTensor> inputs, RunRow run,
                                     std::function<void()> wake) {
  const size_t rows = RowsOf(inputs, signature);
  auto start = [run = std::move(run), inputs = std::move(inputs), rows](size_t row) {
    if (rows == 1) return run(inputs);
    std::vector<HostTensor> slices;
    for (const HostTensor& input : inputs) {
      const size_t bytes = input.bytes.size() / rows;
      slices
          .emplace_back(input.name, input.type, input.shape, input.bytes.substr(row * bytes, bytes))
          .shape[0] = 1;
    }
    return run(slices);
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

absl::StatusOr<Batch> Batch::Classify(const Session& session, const std::string& model,
                                      size_t count,
                                      std::function<ClassifyRequest(size_t item)> request_for,
                                      std::function<void()> wake) {
  auto start = [session, model, request_for = std::move(request_for)](size_t item) {
    return session.Classify(model, request_for(item));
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
    AnswerPart& last = **part;
    BERTH_RETURN_IF_ERROR(last.read_logits
                              ? Add(last.read_logits(ViewAs<float>(AsBytes(last.outputs[0].bytes))))
                              : Join(std::move(last.outputs)));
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

absl::Status Batch::CheckRoom(uint64_t item_bytes) const {
  if (count_ == 1 || count_ * item_bytes <= kMaxMessageBytes) return absl::OkStatus();
  return Invalid("the outputs would have ", FormatBytes(count_ * item_bytes), ", and the limit is ",
                 FormatBytes(kMaxMessageBytes), ". Send smaller batches.");
}

absl::Status Batch::Add(Classification classification) {
  std::vector<Classification>& all = result_.classifications;
  if (!all.empty() && all[0].logits.size() != classification.logits.size()) return Replaced();
  all.push_back(std::move(classification));
  return CheckRoom(AsBytes(all[0].logits).size() + AsBytes(all[0].scores).size());
}

absl::Status Batch::Join(std::vector<HostTensor> outputs) {
  if (done_ == 0) {
    result_.outputs = std::move(outputs);
    uint64_t bytes = 0;
    for (const HostTensor& output : result_.outputs) bytes += output.bytes.size();
    return CheckRoom(bytes);
  }
  const auto matches = [](const HostTensor& all, const HostTensor& one) {
    return all.name == one.name && !all.shape.empty() &&
           all.bytes.size() == one.bytes.size() * all.shape[0];
  };
  if (!std::ranges::equal(result_.outputs, outputs, matches)) return Replaced();
  for (size_t i = 0; i < outputs.size(); ++i) {
    result_.outputs[i].bytes += outputs[i].bytes;
    ++result_.outputs[i].shape[0];
  }
  return absl::OkStatus();
}

absl::Status Batch::Naming(size_t item, const absl::Status& status) const {
  return count_ > 1 && absl::IsInvalidArgument(status)
             ? Annotate(status, absl::StrCat("item ", item))
             : status;
}

absl::StatusOr<Batch::Result> AwaitBatch(
    absl::FunctionRef<absl::StatusOr<Batch>(std::function<void()> wake)> create,
    const HasLeft& has_left) {
  Wakeup wakeup;
  BERTH_ASSIGN_OR_RETURN(Batch batch, create([&] { wakeup.Wake(); }));
  while (true) {
    BERTH_ASSIGN_OR_RETURN(std::optional<Batch::Result> result, batch.Poll());
    if (result) return *std::move(result);
    if (has_left()) return absl::CancelledError("the client left");
    wakeup.SleepUntil(std::chrono::steady_clock::now() + kPollInterval);
  }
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
    selected.push_back({name, found->type, found->shape, std::move(found->bytes)});
  }
  return selected;
}

}  // namespace berth
