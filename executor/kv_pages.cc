#include "executor/kv_pages.h"

#include <numeric>

#include "absl/log/check.h"
#include "base/arithmetic.h"

namespace berth {

KvSequence::KvSequence(KvAllocator& allocator, std::string_view owner, size_t most_pages)
    : allocator_(allocator), owner_(owner), most_pages_(most_pages) {
  pages_.reserve(most_pages);
  ++allocator_.growing_;
}

KvSequence::~KvSequence() {
  KeepFirst(0);
  --allocator_.growing_;
}

std::optional<KvReservation> KvSequence::Reserve(size_t count) {
  const size_t needed = DivideRoundingUp(length_ + count, allocator_.page_length_);
  if (needed > pages_.size() + allocator_.available()) return std::nullopt;
  KvReservation reservation(*this, count);
  while (pages_.size() < needed) Append(allocator_.Take());
  return reservation;
}

size_t KvSequence::Reuse(std::span<const int32_t> tokens) {
  const size_t before = length_;
  while (length_ == known_pages_ * allocator_.page_length_) {
    const auto entry = allocator_.FindPage(owner_, known_prefix_, tokens, known_pages_);
    if (!entry) break;
    allocator_.Share(entry->page);
    if (known_pages_ < pages_.size()) {
      allocator_.Release(std::exchange(pages_[known_pages_], entry->page));
    } else {
      Append(entry->page);
    }
    known_prefix_ = entry->through;
    length_ = ++known_pages_ * allocator_.page_length_;
  }
  return length_ - before;
}

void KvSequence::Publish(std::span<const int32_t> tokens) {
  const size_t page_length = allocator_.page_length_;
  for (; known_pages_ < length_ / page_length; ++known_pages_) {
    const PrefixIndex::Key key = {owner_, known_prefix_,
                                  tokens.subspan(known_pages_ * page_length, page_length)};
    known_prefix_ = allocator_.index_.Add(key, pages_[known_pages_]).through;
  }
}

void KvSequence::Unpublish() {
  for (const int32_t page : pages_) {
    if (allocator_.index_.Holds(page)) allocator_.index_.Remove(page);
  }
}

void KvSequence::Append(int32_t page) {
  CHECK_LT(pages_.size(), most_pages_);
  pages_.push_back(page);
  if (pages_.size() == most_pages_) --allocator_.growing_;
}

// Last page first, so that the cache gives up a prefix from its end.
void KvSequence::KeepFirst(size_t pages) {
  for (; pages_.size() > pages; pages_.pop_back()) {
    if (pages_.size() == most_pages_) ++allocator_.growing_;
    allocator_.Release(pages_.back());
  }
}

KvReservation::~KvReservation() {
  if (sequence_ != nullptr) sequence_->KeepFirst(pages_before_);
}

void KvReservation::Commit() && { std::exchange(sequence_, nullptr)->length_ += tokens_; }

KvAllocator::KvAllocator(uint32_t page_count, uint32_t page_length)
    : page_count_(page_count),
      page_length_(page_length),
      pages_(page_count + kGoldenPages),
      free_(page_count),
      index_(page_count + kGoldenPages) {
  std::iota(free_.rbegin(), free_.rend(), kGoldenPages);
}

std::unique_ptr<KvSequence> KvAllocator::Admit(std::string_view owner,
                                               std::span<const int32_t> tokens,
                                               size_t most_tokens) {
  const size_t pages = DivideRoundingUp(tokens.size(), page_length_);
  const size_t most_pages = DivideRoundingUp(most_tokens, page_length_);
  size_t needed = pages + growing_ + (pages < most_pages ? 1 : 0);
  PrefixIndex::Prefix prefix = PrefixIndex::kEmpty;
  for (size_t i = 0; const auto entry = FindPage(owner, prefix, tokens, i); ++i) {
    if (pages_[entry->page].users > 0) --needed;
    prefix = entry->through;
  }
  if (needed > available()) return nullptr;
  std::unique_ptr<KvSequence> sequence(new KvSequence(*this, owner, most_pages));
  sequence->Reuse(tokens);
  while (sequence->pages_.size() < pages) sequence->Append(Take());
  return sequence;
}

void KvAllocator::ForgetPrefixes() {
  CHECK_EQ(pages_in_use(), 0U);
  while (!cached_.empty()) EvictOldest();
}

std::optional<PrefixIndex::Entry> KvAllocator::FindPage(std::string_view owner,
                                                        PrefixIndex::Prefix before,
                                                        std::span<const int32_t> tokens,
                                                        size_t index) {
  if ((index + 1) * page_length_ >= tokens.size()) return std::nullopt;
  return index_.Find({owner, before, tokens.subspan(index * page_length_, page_length_)});
}

int32_t KvAllocator::Take() {
  if (free_.empty()) EvictOldest();
  const int32_t page = free_.back();
  free_.pop_back();
  pages_[page].users = 1;
  return page;
}

void KvAllocator::Share(int32_t page) {
  if (pages_[page].users++ == 0) cached_.erase(pages_[page].place);
}

void KvAllocator::Release(int32_t page) {
  if (--pages_[page].users > 0) return;
  if (index_.Holds(page)) {
    pages_[page].place = cached_.insert(cached_.end(), page);
  } else {
    free_.push_back(page);
  }
}

void KvAllocator::EvictOldest() {
  index_.Remove(cached_.front());
  free_.push_back(cached_.front());
  cached_.pop_front();
}

}  // namespace berth
