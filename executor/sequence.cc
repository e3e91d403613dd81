#include "executor/sequence.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace berth {

Sequence::Sequence(Request request)
    : work(std::get<SequenceWork>(std::move(request.work))),
      ticket(std::move(request.ticket)),
      prompt_size_(work.prompt.size()) {
  work.prompt.reserve(prompt_size_ + work.max_new_tokens);
  if (work.scores_prompt) {
    prompt_to_score_ = work.prompt;
    work.max_new_tokens += prompt_size_ - 1;
  }
  Begin(std::exchange(work.answered, {}));
}

void Sequence::Begin(std::span<const int32_t> answered) {
  text = TextStream(work.stop_strings);
  if (work.grammar != nullptr) constraint_.emplace(work.grammar, work.trie, work.stop_tokens);
  const size_t first_length = work.scores_prompt ? 1 : prompt_size_;
  work.prompt.resize(answered.empty() ? first_length : prompt_size_);
  work.prompt.insert(work.prompt.end(), answered.begin(), answered.end());
  tokens_left = work.max_new_tokens - (work.prompt.size() - first_length);
  // The prompt's scores go with the first token.
  prompt_scores_.clear();
  if (work.scores_prompt && answered.empty())
    prompt_scores_ = {{{.token = work.prompt[0], .bytes = Spelling(work.prompt[0])}}};
  start_ = {work.sampling.seed, work.digest};
  for (const int32_t token : answered) start_->earlier_text += AddToText(token);
  if (answered.size() > work.answered_elsewhere) start_.reset();
}

std::vector<int32_t> Sequence::Answered() const {
  const std::span tokens =
      std::span(work.prompt).subspan(std::min(prompt_size_, work.prompt.size()));
  return {tokens.begin(), tokens.end()};
}

void Sequence::Rewind() {
  const std::optional<size_t> shown = ticket.answer->Retract();
  if (!shown) return;
  const std::vector<int32_t> answered = Answered();
  Begin(std::span(answered).first(work.answered_elsewhere + *shown));
}

Request Sequence::ToRequest() && {
  work.answered = Answered();
  if (work.scores_prompt) {
    work.prompt = prompt_to_score_;
    work.max_new_tokens -= prompt_size_ - 1;
  }
  work.prompt.resize(prompt_size_);
  return {std::move(work), std::move(ticket)};
}

void Sequence::NoteReuse(size_t tokens) {
  // What a replay reuses is of no interest to the client.
  if (tokens_left != work.max_new_tokens) return;
  reused_prompt_tokens = std::min(reused_prompt_tokens + tokens, kv->length());
}

bool Sequence::is_greedy() const {
  return work.embedding_dimensions > 0 ||
         (work.sampling.temperature == 0 && work.sampling.penalties == Penalties() &&
          !constraint_ && !work.top_logprobs && !work.scores_prompt);
}

bool Sequence::needs_logits() const {
  return !is_greedy() || work.embedding_dimensions > 0 || work.wants_logits || !draft.empty();
}

std::string Sequence::Spelling(int32_t token) const {
  return work.tokenizer != nullptr ? std::string(work.tokenizer->Spelling(token)) : "";
}

ScoredToken Sequence::Score(std::span<const float> logits, int32_t token, Sampler& sampler) const {
  ScoredToken scored = sampler.Score(logits, token, work.top_logprobs.value_or(0));
  scored.bytes = Spelling(token);
  for (TokenLogprob& other : scored.likeliest) other.bytes = Spelling(other.token);
  return scored;
}

absl::StatusOr<int32_t> Sequence::Choose(std::span<const float> logits, Sampler& sampler) {
  std::span<const uint64_t> allowed;
  if (constraint_) {
    BERTH_ASSIGN_OR_RETURN(allowed, constraint_->Allowed());
  }
  return sampler.Sample(
      sampler.Adjust(logits, work.sampling.penalties, work.prompt, prompt_size_, allowed),
      work.sampling, work.prompt.size());
}

std::string_view Sequence::AddToText(int32_t token) {
  if (work.tokenizer == nullptr) return {};
  const std::string_view spelling = work.tokenizer->Spelling(token);
  if (constraint_) constraint_->Advance(spelling);
  if (std::ranges::count(work.shown_tokens, token) > 0) return text.Add(spelling);
  if (std::ranges::count(work.tokens_in_stop_strings, token) > 0) return text.AddHidden(spelling);
  return text.Add(work.tokenizer->TokenBytes(token));
}

bool Sequence::Deliver(std::span<const float> logits, Sampler& sampler) {
  const size_t width = logits.size() / (1 + draft.size());
  for (accepted = 0; !DeliverOne(logits.subspan(accepted * width, width), sampler); ++accepted) {
    if (drafter) drafter->Learn(work.prompt);
    // Logits that are not finite are left for the next job to find, as without a draft.
    if (accepted == draft.size() || draft[accepted] != work.prompt.back() ||
        !AllFinite(logits.subspan((accepted + 1) * width, width)))
      return false;
  }
  return true;
}

bool Sequence::DeliverChoice(int32_t token) {
  ticket.strikes = 0;
  accepted = 0;
  if (Send(token, {})) return true;
  if (drafter) drafter->Learn(work.prompt);
  return false;
}

bool Sequence::DeliverOne(std::span<const float> logits, Sampler& sampler) {
  if (const uint32_t dimensions = work.embedding_dimensions; dimensions > 0) {
    HostTensor embedding =
        TensorOf("embedding", BERTH_TYPE_F32, {1, dimensions}, logits.first(dimensions));
    ticket.answer->Add({.outputs = {std::move(embedding)}, .is_last = true});
    return true;
  }
  ticket.strikes = 0;
  if (work.prompt.size() < prompt_to_score_.size()) {
    work.prompt.push_back(prompt_to_score_[work.prompt.size()]);
    prompt_scores_.push_back(Score(logits, work.prompt.back(), sampler));
    --tokens_left;
    return false;
  }
  const absl::StatusOr<int32_t> token = Choose(logits, sampler);
  if (!token.ok()) {
    ticket.answer->Fail(token.status());
    return true;
  }
  AnswerPart part;
  if (work.wants_logits) part.logits.assign(logits.begin(), logits.end());
  if (work.top_logprobs) part.score = Score(logits, *token, sampler);
  return Send(*token, std::move(part));
}

bool Sequence::Send(int32_t token, AnswerPart part) {
  work.prompt.push_back(token);
  part.token = token;
  part.reply_format = work.reply_format;
  part.prompt_scores = std::exchange(prompt_scores_, {});
  part.start = std::exchange(start_, std::nullopt);
  const bool is_stop_token = std::ranges::count(work.stop_tokens, token) > 0;
  const std::string_view piece = is_stop_token ? std::string_view() : AddToText(token);
  const bool stops = is_stop_token || (constraint_ && constraint_->is_finished());
  if (--tokens_left > 0 && !stops && !text.stopped()) {
    ticket.answer->Add(std::move(part), piece);
    return false;
  }
  std::string rest(piece);
  rest += text.Finish();
  part.is_last = true;
  part.finish_reason = stops || text.stopped() ? FinishReason::kStop : FinishReason::kLength;
  part.reused_prompt_tokens = reused_prompt_tokens;
  ticket.answer->Add(std::move(part), rest);
  return true;
}

}  // namespace berth
