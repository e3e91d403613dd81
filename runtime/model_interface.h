#ifndef BERTH_RUNTIME_MODEL_INTERFACE_H_
#define BERTH_RUNTIME_MODEL_INTERFACE_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "calbin/calbin.h"
#include "executor/scheduler.h"
#include "runtime/reports.h"
#include "runtime/requests.h"
#include "text/tokenizer.h"

namespace berth {

class Classifier;

// Checks users' requests against one calbin, and turns them into work for its
// scheduler. It needs no chip. Thread-safe.
class ModelInterface {
 public:
  static constexpr uint32_t kMaxKvTokens = 1U << 24;

  // `kv_tokens` of 0 is what the calbin was fitted with, or else one full context.
  static absl::StatusOr<ModelInterface> Create(std::shared_ptr<const Calbin> calbin,
                                               uint32_t kv_tokens);

  const std::shared_ptr<const Calbin>& calbin() const { return calbin_; }
  // For sequences, so without the golden's. 0 unless the model is a decoder.
  uint32_t kv_pages() const { return kv_pages_; }

  ModelSignature Signature() const;
  std::unique_ptr<Scheduler> NewScheduler(uint32_t most_drafts) const;

  absl::StatusOr<Request> Prepare(const GenerateRequest& request) const;
  absl::StatusOr<Request> Prepare(const EmbedRequest& request) const;
  absl::StatusOr<Request> Prepare(const ClassifyRequest& request) const;
  absl::StatusOr<Request> Prepare(std::span<const HostTensor> inputs, Urgency urgency) const;

 private:
  // These fill in the prompt, and what decides the form of the answer.
  absl::Status SetPrompt(const GenerateRequest& request, SequenceWork& work) const;
  absl::Status SetAnswerForm(const GenerateRequest& request, SequenceWork& work) const;
  // The tokens of the model's prompt and the text, of which the model takes `most`.
  absl::StatusOr<std::vector<int32_t>> TextTokens(const EmbedRequest& request, size_t most) const;
  absl::StatusOr<Request> PrepareForDecoder(const EmbedRequest& request) const;
  // How many of the `width` values of the model's embedding are returned.
  uint32_t DimensionsOf(uint32_t width) const;

  std::shared_ptr<const Calbin> calbin_;
  uint32_t kv_pages_ = 0;
  std::shared_ptr<const Tokenizer> tokenizer_;  // May be null.
  std::vector<int32_t> stop_tokens_;
  std::shared_ptr<const TextInterface> text_;     // With the tokenizer.
  std::shared_ptr<const Classifier> classifier_;  // With a task section.
  std::string embedding_prompt_;
  uint32_t embedding_dimensions_ = 0;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_MODEL_INTERFACE_H_
