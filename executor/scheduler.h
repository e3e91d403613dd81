#ifndef BERTH_EXECUTOR_SCHEDULER_H_
#define BERTH_EXECUTOR_SCHEDULER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "base/bytes.h"
#include "executor/ticket.h"
#include "text/chat.h"
#include "text/grammar/grammar.h"
#include "text/grammar/token_trie.h"
#include "text/sampler.h"
#include "text/tokenizer.h"

namespace berth {

// Ping and pong.
inline constexpr size_t kMaxSlots = 2;

// Continue a sequence of tokens. Whoever builds one has checked it against the model.
struct SequenceWork {
  std::vector<int32_t> prompt;
  size_t max_new_tokens = 1;
  Sampling sampling;
  std::vector<int32_t> stop_tokens;
  std::vector<std::string> stop_strings;
  std::shared_ptr<const Tokenizer> tokenizer;  // Null gives no text.
  bool wants_logits = false;
  std::string owner;  // It shares KV pages with this owner's requests alone.
  // If not 0, nothing is sampled: the answer is this many values of the decoder's embedding.
  uint32_t embedding_dimensions = 0;

  // If there is a grammar, the answer matches it. The trie has a token for each logit.
  std::shared_ptr<const Grammar> grammar;
  std::shared_ptr<const TokenTrie> trie;
  // Control tokens that are spelled out in the text, and those that only stop strings see.
  std::vector<int32_t> shown_tokens;
  std::vector<int32_t> tokens_in_stop_strings;
  ReplyFormat reply_format;
  std::optional<uint32_t> top_logprobs;
  bool scores_prompt = false;

  std::string digest;  // For AnswerStart.
  // The answer's tokens so far, which count towards max_new_tokens and are not delivered again.
  std::vector<int32_t> answered;
  size_t answered_elsewhere = 0;  // How many of them its reader got through another Answer.
};

// Run one program once. Likewise checked.
struct TensorWork {
  int program = 0;
  std::string input;  // The whole region.
  // The outputs to return, each with its shape: the port's, or a corner of it.
  std::vector<std::pair<int, std::vector<uint32_t>>> outputs;
  // If not, it runs alone, and an output that is not finite is no sign of a faulty chip.
  bool has_finite_input = true;
  // A port may allow NaNs, but a faulty chip writes them too. So they are delivered only when they
  // come a second time, on a chip that has passed its golden in between.
  bool has_given_nan = false;
  // Is passed on with the answer. If it is set, the output must be finite whatever its port allows.
  LogitsReader read_logits;
};

struct Request {
  std::variant<SequenceWork, TensorWork> work;
  Ticket ticket;
};

// Decides what each job of one model holds, and turns outputs into answers. A
// request is kept whole until its answer ends, so any job can be done again, on any
// chip. One thread makes all calls, and it never touches a device.
//
// Each slot has one job at a time: Plan(), WriteInput(), and then Commit() or
// RollBack(). No request is in two jobs, so they may end in either order.
class Scheduler {
 public:
  struct Job {
    int program = 0;
    size_t lanes = 1;   // In use.
    size_t tokens = 0;  // In all lanes, but for drafts.
    enum class Phase { kPrefill, kDecode, kTensors } phase = Phase::kTensors;
    Time ready;                                  // Since when its first lane has waited.
    absl::InlinedVector<uint32_t, 32> requests;  // Each one's RequestHistory::serial.
  };

  struct Load {
    size_t requests() const { return waiting + running + held; }

    size_t waiting = 0;
    size_t running = 0;
    size_t held = 0;  // Their answers are complete, and are withheld.
    // Those of the running ones that are in no job.
    size_t short_prefills = 0;
    size_t long_prefills = 0;
    size_t decodes = 0;
    size_t kv_pages_used = 0;
    size_t kv_pages_cached = 0;  // No sequence has them, and they hold a prefix.

    // These only grow.
    uint64_t admissions = 0;
    Duration admission_wait{};
    uint64_t preemptions = 0;
    uint64_t reused_tokens = 0;
    uint64_t drafted_tokens = 0;
    uint64_t accepted_tokens = 0;  // Those of the drafted ones that saved a step.
    uint64_t dropped = 0;          // Cancelled, or out of time.
  };

  virtual ~Scheduler() = default;

  virtual void Add(Request request) = 0;

  // Ends all requests that are stale and in no job. It looks at every request, so it is
  // for now and then: Plan() drops those that it would have used.
  virtual void DropStale(Time now) = 0;

  // Null if there is nothing to do, or if it is better to wait for the other slot's job.
  virtual std::optional<Job> Plan(size_t slot, Time now) = 0;
  virtual void WriteInput(size_t slot, MutableBytes input) const = 0;

  // Whether all that the job would deliver is finite.
  virtual bool IsFinite(size_t slot, Bytes output) const = 0;
  virtual void Commit(size_t slot, Bytes output, Time now) = 0;

  // Gives the job up. Nothing of it is delivered, and it will be planned again.
  // `blame`, if it is an error, is a strike against the job's requests, and what a
  // request fails with at its last one.
  virtual void RollBack(size_t slot, const absl::Status& blame) = 0;
  // RollBack() for a job in which something was not finite. Only the requests whose own results in
  // `output` are missing or not finite are blamed. They lose their KV, and the prefix cache forgets
  // it. The others lose nothing but this job.
  virtual void RollBackNonFinite(size_t slot, Bytes output, const absl::Status& blame) = 0;

  // Releases all that answers withhold, since a probe has passed after its jobs. No slot may have a
  // job.
  virtual void ReleaseAnswers() = 0;

  // The model has left its chips. Sequences start over from their prompts, delivering nothing
  // twice, and all that answers withhold is computed again. No slot may have a job.
  virtual void ForgetKv() = 0;

  // ForgetKv(), and then gives up every request, so that another scheduler of the same calbin can
  // go on with it.
  virtual std::vector<Request> Surrender() = 0;

  // Ends every request. No slot may have a job.
  void FailAll(const absl::Status& status) {
    for (const Request& request : Surrender()) request.ticket.answer->Fail(status);
  }

  virtual Load load() const = 0;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_SCHEDULER_H_
