#include "executor/kv_pages.h"

#include <algorithm>

#include "absl/log/check.h"
#include "base/arithmetic.h"

namespace berth {

template <typename Visit>
void KvSequence::ForEachGroup(const Visit& visit) {
  for (size_t i = 0; i < tables_.size(); ++i) visit(*allocator_.groups_[i], tables_[i]);
}

KvSequence::KvSequence(KvAllocator& allocator, std::string_view owner, size_t most_pages)
    : allocator_(allocator), owner_(owner), most_pages_(most_pages) {
  pages_.reserve(most_pages);
  chain_.reserve(most_pages);
  for (const auto& group : allocator_.groups_) tables_.push_back(group->NewTable(most_pages));
  ++allocator_.growing_;
  --allocator_.room_for_sequences_;
}

KvSequence::~KvSequence() {
  ForEachGroup([](StateGroup& group, auto& table) { group.Release(table); });
  KeepFirst(0);
  --allocator_.growing_;
  ++allocator_.room_for_sequences_;
}

size_t KvSequence::NextChunk(size_t wanted) const {
  for (const size_t pages : {branch_, prompt_end_}) {
    const size_t stop = pages * allocator_.page_length_;
    if (allocator_.needs_checkpoints_ && stop > length_) wanted = std::min(wanted, stop - length_);
  }
  return wanted;
}

std::optional<KvReservation> KvSequence::Reserve(size_t count) {
  const size_t needed = DivideRoundingUp(length_ + count, allocator_.page_length_);
  if (needed > pages_.size() + allocator_.pool_.available()) return std::nullopt;
  KvReservation reservation(*this, count);
  while (pages_.size() < needed) Append(allocator_.pool_.Take());
  ForEachGroup([&](StateGroup& group, auto& table) { group.Reserve(table, length_ + count); });
  return reservation;
}

size_t KvSequence::SpareInPage() const {
  return allocator_.page_length_ - 1 - length_ % allocator_.page_length_;
}

size_t KvSequence::Reuse(std::span<const int32_t> tokens) {
  const size_t known = chain_.size();
  if (length_ != known * allocator_.page_length_) return 0;
  const size_t matched = allocator_.Match(owner_, tokens, chain_);
  if (matched > known) branch_ = matched;
  if (chain_.size() == known) return 0;
  PagePool& pool = allocator_.pool_;
  for (size_t i = known; i < chain_.size(); ++i) {
    const int32_t page = pool.Find(chain_[i]).value();
    pool.Share(page);
    i < pages_.size() ? pool.Release(std::exchange(pages_[i], page)) : Append(page);
  }
  // A window may reach back into pages that it has already. Group 0 keeps to the same sequence's
  // pages there, so that a window never holds more pages than group 0 does.
  for (size_t i = 0; i < known && allocator_.has_groups(); ++i) {
    const int32_t page = pool.Find(chain_[i]).value_or(pages_[i]);
    if (page == pages_[i]) continue;
    pool.Share(page);
    pool.Release(std::exchange(pages_[i], page));
  }
  ForEachGroup([&](StateGroup& group, auto& table) { group.Resume(table, chain_); });
  length_ = chain_.size() * allocator_.page_length_;
  return length_ - known * allocator_.page_length_;
}

void KvSequence::Publish(std::span<const int32_t> tokens) {
  const size_t page_length = allocator_.page_length_;
  const size_t known = chain_.size();
  for (size_t i = known; i < length_ / page_length; ++i) {
    const PrefixIndex::Prefix prefix =
        allocator_.index_.Add({owner_, i > 0 ? chain_.back() : PrefixIndex::kEmpty,
                               tokens.subspan(i * page_length, page_length)});
    chain_.push_back(prefix);
    // With other groups, its own page takes over, to go with the state that it is about to name.
    if (allocator_.has_groups() || !allocator_.pool_.Find(prefix))
      allocator_.pool_.Name(pages_[i], prefix);
  }
  if (chain_.size() == known) return;
  const bool was_passing = known > 0 && known != branch_ && known != prompt_end_;
  ForEachGroup([&](StateGroup& group, auto& table) {
    // A long sequence's checkpoints along the way must not push out those of others.
    if (was_passing && group.needs_checkpoints()) group.pool().Demote(chain_[known - 1]);
    group.Publish(table, chain_, known, length_);
  });
}

void KvSequence::Unpublish() {
  for (const PrefixIndex::Prefix prefix : chain_) allocator_.pool_.Forget(prefix);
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
    allocator_.pool_.Release(pages_.back());
  }
}

KvReservation::~KvReservation() {
  if (sequence_ == nullptr) return;
  sequence_->ForEachGroup(
      [&](StateGroup& group, auto& table) { group.RollBack(table, sequence_->length_); });
  sequence_->KeepFirst(pages_before_);
}

void KvReservation::Commit() && {
  sequence_->ForEachGroup([](StateGroup& group, auto& table) { group.Commit(table); });
  std::exchange(sequence_, nullptr)->length_ += tokens_;
}

KvAllocator::KvAllocator(uint32_t page_count, uint32_t page_length)
    : page_length_(page_length), pool_(page_count, [this](PrefixIndex::Prefix prefix) {
        index_.Remove(prefix);
        for (const auto& group : groups_) group->pool().Forget(prefix);
      }) {}

KvAllocator::KvAllocator(const manifest::Manifest& manifest, uint32_t page_count)
    : KvAllocator(page_count, manifest.decoder().page_length()) {
  const std::vector<uint32_t> pages = PagesByGroup(manifest, page_count + kGoldenPages);
  for (const manifest::StateGroup& rule : manifest.decoder().state_groups()) {
    groups_.push_back(
        StateGroup::Create(rule, pages[groups_.size() + 1] - kGoldenPages, page_length_));
    needs_checkpoints_ = needs_checkpoints_ || groups_.back()->needs_checkpoints();
  }
  // Each sequence is counted as having a page of its own.
  if (has_groups()) room_for_sequences_ = std::min(MostSequences(manifest), page_count);
}

std::unique_ptr<KvSequence> KvAllocator::Admit(std::string_view owner,
                                               std::span<const int32_t> tokens,
                                               size_t most_tokens) {
  if (room_for_sequences_ == 0) return nullptr;
  const size_t pages = DivideRoundingUp(tokens.size(), page_length_);
  const size_t most_pages = DivideRoundingUp(most_tokens, page_length_);
  size_t needed = pages + growing_ + (pages < most_pages ? 1 : 0);
  std::vector<PrefixIndex::Prefix> chain;
  Match(owner, tokens, chain);
  for (const PrefixIndex::Prefix prefix : chain) {
    if (pool_.IsInUse(pool_.Find(prefix).value())) --needed;
  }
  if (needed > pool_.available()) return nullptr;

  std::unique_ptr<KvSequence> sequence(new KvSequence(*this, owner, most_pages));
  sequence->prompt_end_ = pages - 1;
  sequence->Reuse(tokens);
  while (sequence->pages_.size() < pages) sequence->Append(pool_.Take());
  return sequence;
}

void KvAllocator::ForgetPrefixes() { pool_.ForgetAll(); }

size_t KvAllocator::Match(std::string_view owner, std::span<const int32_t> tokens,
                          std::vector<PrefixIndex::Prefix>& chain) {
  const size_t known = chain.size();
  while ((chain.size() + 1) * page_length_ < tokens.size()) {
    const std::optional next =
        index_.Find({owner, chain.empty() ? PrefixIndex::kEmpty : chain.back(),
                     tokens.subspan(chain.size() * page_length_, page_length_)});
    if (!next) break;
    chain.push_back(*next);
  }
  const size_t matched = chain.size();
  const auto can_resume = [&](const auto& group) { return group->CanResume(chain); };
  while (chain.size() > known && !std::ranges::all_of(groups_, can_resume)) chain.pop_back();
  return matched;
}

}  // namespace berth
