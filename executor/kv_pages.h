// The KV pages of one generation of a model. Not thread-safe.

#ifndef BERTH_EXECUTOR_KV_PAGES_H_
#define BERTH_EXECUTOR_KV_PAGES_H_

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "executor/prefix_index.h"

namespace berth {

// Page 0 is the golden's, so that it can run at any time. Sequences get the rest.
inline constexpr uint32_t kGoldenPages = 1;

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

  // Makes room for more tokens, within the greatest length that was admitted. Null if
  // that takes a page and there is none. At most one reservation may exist at a time,
  // and meanwhile nothing else may be called.
  std::optional<KvReservation> Reserve(size_t count);

  // Grows by every page that already holds its next tokens, short of the last token,
  // whose logits a job must still compute. Returns how many tokens that saved.
  size_t Reuse(std::span<const int32_t> tokens);

  // Lets other sequences of its owner reuse its full pages. Nothing writes to those.
  void Publish(std::span<const int32_t> tokens);

  // Takes all its pages out of the prefix cache, those that it reused too. Sequences that share
  // them keep them. All that may follow is its destruction.
  void Unpublish();

 private:
  friend class KvAllocator;
  friend class KvReservation;
  KvSequence(KvAllocator& allocator, std::string_view owner, size_t most_pages);
  void Append(int32_t page);
  void KeepFirst(size_t pages);

  KvAllocator& allocator_;
  const std::string owner_;
  const size_t most_pages_;
  size_t length_ = 0;
  std::vector<int32_t> pages_;
  // Its first pages, which have been reused or published.
  size_t known_pages_ = 0;
  PrefixIndex::Prefix known_prefix_ = PrefixIndex::kEmpty;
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

  // The sequence's whole page table, new pages included.
  std::span<const int32_t> pages() const { return sequence_->pages_; }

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

// A page is in use by one or more sequences, or free, or cached: unused, but still
// holding a published prefix. Once none is free, the longest cached is taken.
class KvAllocator {
 public:
  // `page_count` does not include the golden's.
  KvAllocator(uint32_t page_count, uint32_t page_length);
  KvAllocator(const KvAllocator&) = delete;

  size_t pages_in_use() const { return page_count_ - available(); }
  size_t pages_cached() const { return cached_.size(); }

  // Gives a sequence the pages for its tokens so far, reusing what it can. Null unless
  // that leaves one more page for each sequence that may need one. So a sequence can
  // still run out later, but not at once, and never when it is alone.
  std::unique_ptr<KvSequence> Admit(std::string_view owner, std::span<const int32_t> tokens,
                                    size_t most_tokens);

  // What the pages held is lost. No sequence may exist.
  void ForgetPrefixes();

 private:
  friend class KvSequence;

  struct Page {
    uint32_t users = 0;
    std::list<int32_t>::iterator place;  // In cached_, while it is there.
  };

  size_t available() const { return free_.size() + cached_.size(); }
  // The page that holds the `index`th page of `tokens`, if more tokens follow that.
  std::optional<PrefixIndex::Entry> FindPage(std::string_view owner, PrefixIndex::Prefix before,
                                             std::span<const int32_t> tokens, size_t index);
  int32_t Take();
  void Share(int32_t page);
  void Release(int32_t page);
  void EvictOldest();

  const size_t page_count_;
  const size_t page_length_;
  std::vector<Page> pages_;
  std::vector<int32_t> free_;  // The last is taken first, as it is likeliest to be warm.
  std::list<int32_t> cached_;
  PrefixIndex index_;
  size_t growing_ = 0;  // The sequences that have fewer than their most pages.
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_KV_PAGES_H_
