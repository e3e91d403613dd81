#include "executor/sequence.h"

#include <algorithm>

#include "kernels/tensor.h"

namespace berth {

Sequence::Sequence(Request request)
    : work(std::get<SequenceWork>(std::move(request.work))),
      ticket(std::move(request.ticket)),
      text(work.stop_strings),
      tokens_left(work.max_new_tokens) {
  work.prompt.reserve(greatest_length() + 1);
}

void Sequence::NoteReuse(size_t tokens) {
  // What a replay reuses is of no interest to the client.
  if (tokens_left != work.max_new_tokens) return;
  reused_prompt_tokens = std::min(reused_prompt_tokens + tokens, kv->length());
}

bool Sequence::Deliver(std::span<const float> logits, Sampler& sampler) {
  if (const uint32_t dimensions = work.embedding_dimensions; dimensions > 0) {
    const std::span bytes = ViewAs<char>(AsBytes(logits.first(dimensions)));
    HostTensor embedding = {
        "embedding", MakeTensor(BERTH_TYPE_F32, {1, dimensions}), {bytes.begin(), bytes.end()}};
    ticket.answer->Add({.outputs = {std::move(embedding)}, .is_last = true});
    return true;
  }
  const int32_t token = sampler.Sample(logits, work.sampling, work.prompt.size());
  work.prompt.push_back(token);
  ticket.strikes = 0;

  AnswerPart part = {.token = token};
  if (work.wants_logits) part.logits.assign(logits.begin(), logits.end());
  const bool is_stop_token = std::ranges::count(work.stop_tokens, token) > 0;
  const std::string_view piece = work.tokenizer != nullptr && !is_stop_token
                                     ? text.Add(work.tokenizer->TokenBytes(token))
                                     : std::string_view();
  if (--tokens_left > 0 && !is_stop_token && !text.stopped()) {
    ticket.answer->Add(std::move(part), piece);
    return false;
  }
  std::string rest(piece);
  rest += text.Finish();
  part.is_last = true;
  part.finish_reason =
      is_stop_token || text.stopped() ? FinishReason::kStop : FinishReason::kLength;
  part.reused_prompt_tokens = reused_prompt_tokens;
  ticket.answer->Add(std::move(part), rest);
  return true;
}

}  // namespace berth
