#include "executor/kv_pages.h"

#include <numeric>

#include "absl/log/check.h"
#include "base/arithmetic.h"

namespace berth {

KvSequence::KvSequence(KvSequence&& other) noexcept
    : allocator_(other.allocator_),
      promised_(std::exchange(other.promised_, 0)),
      length_(std::exchange(other.length_, 0)),
      pages_(std::exchange(other.pages_, {})) {}

KvSequence::~KvSequence() {
  FitPagesTo(0);
  allocator_->promised_ -= promised_;
}

KvReservation KvSequence::Reserve(size_t tokens) {
  FitPagesTo(length_ + tokens);
  return {*this, tokens};
}

void KvSequence::FitPagesTo(size_t tokens) {
  const size_t needed = DivideRoundingUp(tokens, allocator_->page_length_);
  CHECK_LE(needed, promised_);
  const auto move_last = [](std::vector<int32_t>& from, std::vector<int32_t>& to) {
    to.push_back(from.back());
    from.pop_back();
  };
  while (pages_.size() < needed) move_last(allocator_->free_, pages_);
  while (pages_.size() > needed) move_last(pages_, allocator_->free_);
}

KvReservation::~KvReservation() {
  if (sequence_ != nullptr) sequence_->FitPagesTo(sequence_->length_);
}

void KvReservation::Commit() && { std::exchange(sequence_, nullptr)->length_ += tokens_; }

KvAllocator::KvAllocator(uint32_t page_count, uint32_t page_length)
    : page_count_(page_count), page_length_(page_length), free_(page_count) {
  std::iota(free_.rbegin(), free_.rend(), kGoldenPages);
}

std::optional<KvSequence> KvAllocator::Admit(size_t most_tokens) {
  const size_t pages = DivideRoundingUp(most_tokens, page_length_);
  if (pages > page_count_ - promised_) return std::nullopt;
  promised_ += pages;
  return KvSequence(*this, pages);
}

}  // namespace berth
