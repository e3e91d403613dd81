#ifndef BERTH_EXECUTOR_SEQUENCE_H_
#define BERTH_EXECUTOR_SEQUENCE_H_

#include <cstddef>
#include <memory>
#include <span>

#include "executor/kv_pages.h"
#include "executor/scheduler.h"
#include "text/text_stream.h"

namespace berth {

// A request for tokens, from its arrival to its last one.
struct Sequence {
  // The request must hold SequenceWork.
  explicit Sequence(Request request);

  // The tokens that its KV lacks. It must have KV.
  size_t unread() const { return work.prompt.size() - kv->length(); }
  // The last token is delivered and never read.
  size_t greatest_length() const { return work.prompt.size() + tokens_left - 1; }

  // Takes note that its KV holds this many tokens that it did not compute.
  void NoteReuse(size_t tokens);

  // Samples and sends the next token. Returns whether that was its last.
  bool Deliver(std::span<const float> logits, Sampler& sampler);

  SequenceWork work;  // Its prompt grows by each token that is delivered.
  Ticket ticket;
  TextStream text;
  size_t tokens_left;
  size_t reused_prompt_tokens = 0;
  std::unique_ptr<KvSequence> kv;  // Set while it is running.
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_SEQUENCE_H_
