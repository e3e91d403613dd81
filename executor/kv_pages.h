// The state of one generation's sequences, in all of a model's state groups. The scheduler sees
// this one interface, whatever the model keeps. Not thread-safe.
//
// Group 0 has a page for every page of tokens, even if the model stores nothing there. It decides
// what is admitted, and its pages name the prefixes that can be reused. The other groups follow.

#ifndef BERTH_EXECUTOR_KV_PAGES_H_
#define BERTH_EXECUTOR_KV_PAGES_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "calbin/state_groups.h"
#include "executor/page_pool.h"
#include "executor/prefix_index.h"
#include "executor/state_group.h"

namespace berth {

class KvAllocator;
class KvReservation;

// The pages of one sequence, and how many of its tokens they hold. It must not
// outlive its allocator, which gets the pages back when it goes.
//
// Every `tokens` below is the sequence's tokens so far, from its start.
class KvSequence {
 public:
  KvSequence(const KvSequence&) = delete;
  ~KvSequence();

  size_t length() const { return length_; }

  // How many of `wanted` more tokens the next job should take. It is fewer if that makes the job
  // end where a checkpoint is worth having.
  size_t NextChunk(size_t wanted) const;

  // Makes room for more tokens, within the greatest length that was admitted. Null if
  // that takes a page and there is none. At most one reservation may exist at a time,
  // and meanwhile nothing else may be called.
  std::optional<KvReservation> Reserve(size_t count);

  // How many positions follow the next one in its page. A job may write those without reserving
  // them, and Extend() then keeps the first `count`. The rest are written again later.
  size_t SpareInPage() const;
  void Extend(size_t count) { length_ += count; }

  // Grows to the longest prefix of its tokens for which every group has the state, short of the
  // last token, whose logits a job must still compute. Returns how many tokens that saved.
  size_t Reuse(std::span<const int32_t> tokens);

  // Lets other sequences of its owner reuse its full pages, and its state at their end. Nothing
  // writes to those. If the allocator has_groups(), this must follow every commit.
  void Publish(std::span<const int32_t> tokens);

  // Takes all its state out of the prefix cache, what it reused too. Sequences that share
  // it keep it. All that may follow is its destruction.
  void Unpublish();

 private:
  friend class KvAllocator;
  friend class KvReservation;

  KvSequence(KvAllocator& allocator, std::string_view owner, size_t most_pages);

  void Append(int32_t page);
  void KeepFirst(size_t pages);
  // Calls `visit(group, its table)` for each group but group 0.
  template <typename Visit>
  void ForEachGroup(const Visit& visit);

  KvAllocator& allocator_;
  const std::string owner_;
  const size_t most_pages_;
  size_t length_ = 0;
  std::vector<int32_t> pages_;
  std::vector<StateGroup::Table> tables_;
  // The names of its first pages, which have been reused or published.
  std::vector<PrefixIndex::Prefix> chain_;
  // Checkpoints that others are likely to want, in pages: where its prompt leaves those that came
  // before, and at the prompt's last page.
  size_t branch_ = 0;
  size_t prompt_end_ = 0;
};

// KV room promised to one job. It becomes part of the sequence only on Commit();
// destroying an uncommitted reservation gives its new pages back.
class KvReservation {
 public:
  KvReservation(KvReservation&& other) noexcept
      : sequence_(std::exchange(other.sequence_, nullptr)),
        tokens_(other.tokens_),
        pages_before_(other.pages_before_) {}
  ~KvReservation();

  // The sequence's whole page table of group 0, new pages included.
  std::span<const int32_t> pages() const { return sequence_->pages_; }
  // Its tables of the other groups.
  std::span<const StateGroup::Table> tables() const { return sequence_->tables_; }

  // Call only after the job's output has been found valid.
  void Commit() &&;

 private:
  friend class KvSequence;

  KvReservation(KvSequence& sequence, size_t tokens)
      : sequence_(&sequence), tokens_(tokens), pages_before_(sequence.pages_.size()) {}

  KvSequence* sequence_;
  size_t tokens_;
  size_t pages_before_;
};

class KvAllocator {
 public:
  // For a decoder with group 0 alone. `page_count` does not include the golden's.
  KvAllocator(uint32_t page_count, uint32_t page_length);
  KvAllocator(const manifest::Manifest& manifest, uint32_t page_count);
  KvAllocator(const KvAllocator&) = delete;

  // Of group 0.
  size_t pages_in_use() const { return pool_.in_use(); }
  size_t pages_cached() const { return pool_.cached(); }
  // Besides group 0.
  bool has_groups() const { return !groups_.empty(); }

  // Gives a sequence the pages for its tokens so far, reusing what it can. Null unless
  // that leaves one more page for each sequence that may need one. So a sequence can
  // still run out later, but not at once, and never when it is alone. With other groups, it is also
  // null while MostSequences() exist.
  std::unique_ptr<KvSequence> Admit(std::string_view owner, std::span<const int32_t> tokens,
                                    size_t most_tokens);

  // What the pages held is lost. No sequence may exist.
  void ForgetPrefixes();

 private:
  friend class KvSequence;

  // Extends `chain` to the longest prefix of `tokens` that a sequence could go on from, with more
  // tokens to follow. Returns how many pages group 0 alone has of them.
  size_t Match(std::string_view owner, std::span<const int32_t> tokens,
               std::vector<PrefixIndex::Prefix>& chain);

  const size_t page_length_;
  PrefixIndex index_;
  PagePool pool_;
  std::vector<std::unique_ptr<StateGroup>> groups_;
  bool needs_checkpoints_ = false;
  size_t room_for_sequences_ = SIZE_MAX;
  size_t growing_ = 0;  // The sequences that have fewer than their most pages.
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_KV_PAGES_H_
