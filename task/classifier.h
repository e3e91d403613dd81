#ifndef BERTH_TASK_CLASSIFIER_H_
#define BERTH_TASK_CLASSIFIER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "calbin/calbin.h"
#include "calbin/host_tensor.h"
#include "proto/task.pb.h"
#include "task/classification.h"
#include "text/tokenizer.h"

namespace berth {

// What a calbin's task section adds to a model of tensors: it makes the model's inputs from a text
// or an image, and says how to read the logits. It needs no chip. Thread-safe.
class Classifier {
 public:
  struct Prepared {
    std::vector<HostTensor> inputs;
    size_t tokens = 0;
    size_t logit_count = 0;  // What `read_logits` must be given.
    LogitsReader read_logits;
  };

  // `calbin` must have a task section, which is untrusted. `tokenizer` is null if the calbin has
  // none.
  static absl::StatusOr<Classifier> Create(const Calbin& calbin,
                                           std::shared_ptr<const Tokenizer> tokenizer);

  const task::Task& task() const { return *task_; }
  const std::string& logits_port() const { return logits_port_; }

  // Tokenizes the text, or decodes and resizes the image, on the calling thread.
  absl::StatusOr<Prepared> Prepare(const ClassifierInput& input) const;

 private:
  absl::Status ReadPorts(const manifest::Program& program);
  absl::Status CheckKind(const ClassifierInput& input) const;
  absl::StatusOr<Prepared> PrepareText(const ClassifierInput& input) const;
  absl::StatusOr<Prepared> PrepareImage(const ClassifierInput& input) const;
  LogitsReader LabelsReader(const ClassifierInput& input) const;

  std::shared_ptr<const task::Task> task_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  std::string logits_port_;
  std::string image_port_;
  uint32_t most_tokens_ = 0;
  bool takes_token_types_ = false;
};

}  // namespace berth

#endif  // BERTH_TASK_CLASSIFIER_H_
