#ifndef BERTH_EXECUTOR_SEQUENCE_H_
#define BERTH_EXECUTOR_SEQUENCE_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "executor/drafter.h"
#include "executor/kv_pages.h"
#include "executor/scheduler.h"
#include "text/grammar/constraint.h"
#include "text/text_stream.h"

namespace berth {

// A request for tokens, from its arrival to its last one. Only Deliver() and Rewind() change what
// it will choose next, so it goes on exactly as before when its KV has been lost and computed
// again.
//
// A program gives the logits of one position in each lane. So a prompt that is to be scored starts
// as its first token, and takes each further one in the place of a sampled token.
struct Sequence {
  // The request must hold SequenceWork.
  explicit Sequence(Request request);

  // The tokens that its KV lacks. It must have KV.
  size_t unread() const { return work.prompt.size() - kv->length(); }
  // The last token is delivered and never read.
  size_t greatest_length() const { return work.prompt.size() + tokens_left - 1; }

  // Takes note that its KV holds this many tokens that it did not compute.
  void NoteReuse(size_t tokens);

  // Whether Deliver() is one pass over the logits, which costs less than handing it to a thread.
  bool is_greedy() const;
  // False if its next token is simply the likeliest, which DeliverChoice() can then be given.
  bool needs_logits() const;

  // Samples and sends the next token, and one more for each token of `draft` that proves to be
  // the one that was sampled. `logits` has a row for the next token, and one to follow each of the
  // draft's. Returns whether the answer has ended.
  bool Deliver(std::span<const float> logits, Sampler& sampler);
  bool DeliverChoice(int32_t token);

  // If its answer is withheld, goes back to the last token that the reader has been given. It must
  // have no KV.
  void Rewind();

  // A request that goes on from its last token. It must have no KV, and withhold nothing.
  Request ToRequest() &&;

  SequenceWork work;  // Its prompt grows by each token that is delivered.
  Ticket ticket;
  TextStream text;
  size_t tokens_left = 0;
  size_t reused_prompt_tokens = 0;
  std::unique_ptr<KvSequence> kv;  // Set while it is running.

  std::optional<Drafter> drafter;  // Set if the model speculates.
  std::vector<int32_t> draft;      // Of its latest job.
  size_t accepted = 0;             // How much of that Deliver() found right.

 private:
  bool DeliverOne(std::span<const float> logits, Sampler& sampler);
  // Adds the token to the sequence and to the answer. Returns whether that has ended.
  bool Send(int32_t token, AnswerPart part);
  // Puts it where it is once it has given these tokens.
  void Begin(std::span<const int32_t> answered);
  std::vector<int32_t> Answered() const;
  absl::StatusOr<int32_t> Choose(std::span<const float> logits, Sampler& sampler);
  ScoredToken Score(std::span<const float> logits, int32_t token, Sampler& sampler) const;
  std::string Spelling(int32_t token) const;
  // Returns the text that can be shown now.
  std::string_view AddToText(int32_t token);

  size_t prompt_size_;
  std::vector<int32_t> prompt_to_score_;
  std::vector<ScoredToken> prompt_scores_;  // Until the first token is delivered.
  std::optional<AnswerStart> start_;        // Likewise.
  std::optional<Constraint> constraint_;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_SEQUENCE_H_
