// The KV pages of one generation of a model. Not thread-safe.

#ifndef BERTH_EXECUTOR_KV_PAGES_H_
#define BERTH_EXECUTOR_KV_PAGES_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace berth {

// Page 0 is the golden's, so that it can run at any time. Sequences get the rest.
inline constexpr uint32_t kGoldenPages = 1;

class KvAllocator;
class KvReservation;

// The pages of one sequence, and how many of its tokens they hold. It must not
// outlive its allocator, which gets the pages back when it goes.
class KvSequence {
 public:
  KvSequence(KvSequence&& other) noexcept;
  ~KvSequence();

  size_t length() const { return length_; }

  // Makes room for more tokens, within the length that was admitted. At most one
  // reservation may exist at a time, and the sequence must not move meanwhile.
  KvReservation Reserve(size_t tokens);

 private:
  friend class KvAllocator;
  friend class KvReservation;
  KvSequence(KvAllocator& allocator, size_t promised)
      : allocator_(&allocator), promised_(promised) {}
  void FitPagesTo(size_t tokens);

  KvAllocator* allocator_;
  size_t promised_;  // The most pages that it may come to hold.
  size_t length_ = 0;
  std::vector<int32_t> pages_;
};

// KV room promised to one job. It becomes part of the sequence only on Commit();
// destroying an uncommitted reservation gives its pages back.
class KvReservation {
 public:
  KvReservation(KvReservation&& other) noexcept
      : sequence_(std::exchange(other.sequence_, nullptr)), tokens_(other.tokens_) {}
  ~KvReservation();

  // The sequence's whole page table, new pages included.
  std::span<const int32_t> pages() const { return sequence_->pages_; }

  // Call only after the job's output has been found valid.
  void Commit() &&;

 private:
  friend class KvSequence;
  KvReservation(KvSequence& sequence, size_t tokens) : sequence_(&sequence), tokens_(tokens) {}

  KvSequence* sequence_;
  size_t tokens_;
};

// Admits a sequence only if it can promise pages for its greatest length, so a
// running sequence never lacks one. Pages are handed out as they are needed, most
// recently freed first, which keeps the memory that is ever touched small.
class KvAllocator {
 public:
  // `page_count` does not include the golden's.
  KvAllocator(uint32_t page_count, uint32_t page_length);
  KvAllocator(const KvAllocator&) = delete;

  size_t page_count() const { return page_count_; }
  size_t pages_in_use() const { return page_count_ - free_.size(); }
  size_t capacity_tokens() const { return page_count_ * page_length_; }

  // Null if it does not fit now.
  std::optional<KvSequence> Admit(size_t most_tokens);

 private:
  friend class KvSequence;

  size_t page_count_;
  size_t page_length_;
  size_t promised_ = 0;
  std::vector<int32_t> free_;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_KV_PAGES_H_
