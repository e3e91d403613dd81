#ifndef BERTH_EXECUTOR_SCHEDULER_H_
#define BERTH_EXECUTOR_SCHEDULER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "base/bytes.h"
#include "executor/answer.h"
#include "text/sampler.h"
#include "text/tokenizer.h"

namespace berth {

// Continue a sequence of tokens. Whoever builds one has checked it against the model.
struct SequenceWork {
  std::vector<int32_t> prompt;
  size_t max_new_tokens = 1;
  Sampling sampling;
  std::vector<int32_t> stop_tokens;
  std::vector<std::string> stop_strings;
  std::shared_ptr<const Tokenizer> tokenizer;  // Null gives no text.
  bool wants_logits = false;
};

// Run one program once. Likewise checked.
struct TensorWork {
  int program = 0;
  std::string input;  // The whole region.
  // The outputs to return, each with its shape: the port's, or a corner of it.
  std::vector<std::pair<int, berth_tensor>> outputs;
};

struct Request {
  std::variant<SequenceWork, TensorWork> work;
  std::shared_ptr<Answer> answer;
};

// How many jobs in a row may fail under a request before it is taken for the cause.
inline constexpr int kMaxStrikes = 5;

// Decides what each job of one model holds, and turns outputs into answers. A
// request is kept whole until its answer ends, so any job can be done again, on any
// chip. It is plain single-threaded code that never touches a device.
//
// A job is Plan(), WriteInput(), and then Commit() or RollBack().
class Scheduler {
 public:
  struct Job {
    int program = 0;
    size_t lanes = 1;   // In use.
    size_t tokens = 0;  // In all lanes.
    enum class Phase { kPrefill, kDecode, kTensors } phase = Phase::kTensors;
  };

  struct Load {
    size_t waiting = 0;
    size_t running = 0;
    size_t kv_pages_used = 0;
  };

  virtual ~Scheduler() = default;

  virtual void Add(Request request) = 0;

  // Ends the requests that were cancelled. Not during a job.
  virtual void DropCancelled() = 0;

  // Null if there is nothing to do.
  virtual std::optional<Job> Plan() = 0;
  virtual void WriteInput(MutableBytes input) const = 0;

  // Whether all that the job would deliver is finite.
  virtual bool IsFinite(Bytes output) const = 0;
  virtual void Commit(Bytes output) = 0;

  // Gives the job up. Nothing of it is delivered, and it will be planned again.
  // `blame`, if it is an error, is a strike against the job's requests, and what a
  // request fails with at its last one.
  virtual void RollBack(const absl::Status& blame) = 0;

  // The KV pages hold nothing any more, so sequences start over from their prompts,
  // delivering nothing twice. Not during a job.
  virtual void ForgetKv() = 0;

  // Ends every request. Not during a job.
  virtual void FailAll(const absl::Status& status) = 0;

  virtual Load load() const = 0;
};

// What a request that has struck out fails with.
absl::Status StruckOut(const absl::Status& blame);

}  // namespace berth

#endif  // BERTH_EXECUTOR_SCHEDULER_H_
