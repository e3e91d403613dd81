#ifndef BERTH_EXECUTOR_EXPERT_POLICY_H_
#define BERTH_EXECUTOR_EXPERT_POLICY_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace berth {

// Which experts have the slots of one pool: up to half are pinned, for being the most used, and the
// rest are a cache that forgets the least recently used. It touches no device. Not thread-safe.
class ExpertPolicy {
 public:
  // `experts` are those that may have a slot, by their indexes into the counts of uses.
  ExpertPolicy(uint32_t slots, std::vector<uint32_t> experts);

  std::optional<uint32_t> SlotOf(uint32_t expert) const;

  // Keeps the expert's slot from being taken, until the next Release().
  void Hold(uint32_t expert);
  void Release() { ++time_; }

  // Empties a slot that is neither pinned nor held, if there is one. Unless some are held, there
  // is.
  std::optional<uint32_t> Evict();
  // The slot is held too.
  void Fill(uint32_t slot, uint32_t expert);

  // Pins at most `changes` more. One that is pinned gives way only to a lead of a quarter.
  void Repin(std::span<const uint64_t> uses, size_t changes);
  std::span<const uint32_t> pinned() const { return std::span(experts_).first(pinned_count_); }

 private:
  struct Slot {
    std::optional<uint32_t> expert;
    uint64_t last_held = 0;
  };

  std::vector<Slot> slots_;
  std::vector<uint32_t> experts_;  // The pinned ones first.
  size_t pinned_count_ = 0;
  // These two go by expert.
  std::vector<std::optional<uint32_t>> slot_of_;
  std::vector<bool> is_pinned_;
  uint64_t time_ = 1;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_EXPERT_POLICY_H_
