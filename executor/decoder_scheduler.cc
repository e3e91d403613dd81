#include "executor/decoder_scheduler.h"

#include <algorithm>

namespace berth {
namespace {

size_t Capacity(const DecoderProgram& program) {
  return size_t{program.shape().lanes} * program.shape().tokens;
}

// The smallest that holds `rows`, or else the largest.
const DecoderProgram& Fit(const std::vector<DecoderProgram>& programs, size_t rows) {
  const auto found = std::ranges::lower_bound(programs, rows, {}, Capacity);
  return found != programs.end() ? *found : programs.back();
}

}  // namespace

DecoderScheduler::DecoderScheduler(const manifest::Manifest& manifest, uint32_t kv_pages)
    : kv_(kv_pages, manifest.decoder().page_length()) {
  for (int i = 0; i < manifest.programs_size(); ++i) {
    const DecoderProgram program = DecoderProgram::Find(manifest, i).value();
    (program.shape().tokens == 1 ? decodes_ : prefills_).push_back(program);
  }
  std::ranges::sort(prefills_, {}, Capacity);
  std::ranges::sort(decodes_, {}, Capacity);
}

void DecoderScheduler::Add(Request request) {
  auto& work = std::get<SequenceWork>(request.work);
  TextStream text(work.stop_strings);
  const size_t tokens = work.max_new_tokens;
  waiting_.push_back({std::move(work), std::move(request.answer), std::move(text), tokens});
}

void DecoderScheduler::DropCancelled() {
  for (Sequences* sequences : {&waiting_, &running_}) {
    sequences->remove_if([](const Sequence& sequence) {
      if (!sequence.answer->cancelled()) return false;
      sequence.answer->Fail(absl::CancelledError("the request was cancelled"));
      return true;
    });
  }
}

void DecoderScheduler::Admit() {
  while (!waiting_.empty()) {
    Sequence& next = waiting_.front();
    // The last token is delivered and never read.
    std::optional<KvSequence> kv = kv_.Admit(next.work.prompt.size() + next.tokens_left - 1);
    if (!kv) return;
    next.kv.emplace(*std::move(kv));
    running_.splice(running_.end(), waiting_, waiting_.begin());
  }
}

std::optional<Scheduler::Job> DecoderScheduler::Plan() {
  Admit();
  if (running_.empty()) return std::nullopt;
  const auto decodes = [&](const Sequence& next) {
    return next.unread() == 1 || prefills_.empty();
  };
  const auto prompt = std::ranges::find_if_not(running_, decodes);
  const auto ready = static_cast<size_t>(std::ranges::count_if(running_, decodes));

  prefilled_last_ = prompt != running_.end() && (ready == 0 || !prefilled_last_);
  if (prefilled_last_) {
    program_ = &Fit(prefills_, prompt->unread());
    AddLane(prompt, std::min(prompt->unread(), Capacity(*program_)));
    return Job{program_->index(), 1, lanes_[0].tokens.size(), Job::Phase::kPrefill};
  }
  // A sequence under suspicion runs alone, so that it takes no other down with it.
  const auto is_suspect = [](const Sequence& sequence) { return sequence.strikes > 1; };
  const size_t most = std::min(ready, Capacity(decodes_.back()));
  for (auto next = running_.begin(); next != running_.end() && lanes_.size() < most; ++next) {
    if (!decodes(*next)) continue;
    if (is_suspect(*next) && !lanes_.empty()) break;
    AddLane(next, 1);
    if (is_suspect(*next)) break;
  }
  program_ = &Fit(decodes_, lanes_.size());
  return Job{program_->index(), lanes_.size(), lanes_.size(), Job::Phase::kDecode};
}

void DecoderScheduler::AddLane(Sequences::iterator sequence, size_t tokens) {
  KvSequence& kv = sequence->kv.value();
  members_.push_back(sequence);
  lanes_.push_back({.tokens = std::span(sequence->work.prompt).subspan(kv.length(), tokens),
                    .first_position = static_cast<int32_t>(kv.length()),
                    .pages = reservations_.emplace_back(kv.Reserve(tokens)).pages(),
                    .wants_logits = tokens == sequence->unread()});
}

void DecoderScheduler::WriteInput(MutableBytes input) const { program_->WriteInput(lanes_, input); }

bool DecoderScheduler::IsFinite(Bytes output) const {
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    if (lanes_[lane].wants_logits && !AllFinite(program_->Logits(output, lane))) return false;
  }
  return true;
}

void DecoderScheduler::Commit(Bytes output) {
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    std::move(reservations_[lane]).Commit();
    if (!lanes_[lane].wants_logits) continue;
    if (Deliver(*members_[lane], program_->Logits(output, lane))) {
      running_.erase(members_[lane]);
    } else {
      running_.splice(running_.end(), running_, members_[lane]);
    }
  }
  members_.clear();
  RollBack(absl::OkStatus());
}

bool DecoderScheduler::Deliver(Sequence& sequence, std::span<const float> logits) {
  SequenceWork& work = sequence.work;
  const int32_t token = sampler_.Sample(logits, work.sampling, work.prompt.size());
  work.prompt.push_back(token);
  sequence.strikes = 0;

  AnswerPart part = {.token = token};
  if (work.wants_logits) part.logits.assign(logits.begin(), logits.end());
  const bool is_stop_token = std::ranges::count(work.stop_tokens, token) > 0;
  if (work.tokenizer != nullptr && !is_stop_token) {
    part.text = sequence.text.Add(work.tokenizer->TokenBytes(token));
  }
  const bool is_last = --sequence.tokens_left == 0 || is_stop_token || sequence.text.stopped();
  if (is_last) {
    part.text += sequence.text.Finish();
    part.is_last = true;
    part.finish_reason =
        is_stop_token || sequence.text.stopped() ? FinishReason::kStop : FinishReason::kLength;
  }
  sequence.answer->Add(std::move(part));
  return is_last;
}

void DecoderScheduler::RollBack(const absl::Status& blame) {
  reservations_.clear();
  lanes_.clear();
  for (const Sequences::iterator sequence : members_) {
    if (blame.ok() || ++sequence->strikes < kMaxStrikes) continue;
    sequence->answer->Fail(StruckOut(blame));
    running_.erase(sequence);
  }
  members_.clear();
}

void DecoderScheduler::ForgetKv() {
  for (Sequence& sequence : running_) sequence.kv.reset();
  waiting_.splice(waiting_.begin(), running_);
}

void DecoderScheduler::FailAll(const absl::Status& status) {
  ForgetKv();
  for (const Sequence& sequence : waiting_) sequence.answer->Fail(status);
  waiting_.clear();
}

Scheduler::Load DecoderScheduler::load() const {
  return {waiting_.size(), running_.size(), kv_.pages_in_use()};
}

}  // namespace berth
