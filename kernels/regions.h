// How kernels that run on the host find a command's operands.

#ifndef BERTH_KERNELS_REGIONS_H_
#define BERTH_KERNELS_REGIONS_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/command.h"

namespace berth {

// The spaces that commands address by offset. Does not own them.
struct Regions {
  std::byte* workspace = nullptr;
  std::byte* input = nullptr;
  std::byte* output = nullptr;
  // During a collective: every chip's operand 1, by logical chip.
  std::span<const float* const> parts;

  // Null if the operand is absent.
  template <typename T>
  T* Find(const berth_operand& operand) const {
    if (operand.space == BERTH_SPACE_NONE) return nullptr;
    std::byte* region = operand.space == BERTH_SPACE_WORKSPACE ? workspace
                        : operand.space == BERTH_SPACE_INPUT   ? input
                                                               : output;
    return reinterpret_cast<T*>(region + operand.location);
  }

  // How many leading rows of the command's result matter for this job.
  size_t LiveRows(const Command& command) const {
    const auto rows = static_cast<int32_t>(command.dimension(ResultIndex(command.op), 0));
    const auto* count = Find<const int32_t>(command.operands[BERTH_ROW_COUNT]);
    return count != nullptr ? std::clamp(*count, 0, rows) : rows;
  }
};

// How many pages each KV id has.
struct PageCounts {
  // NOLINTNEXTLINE(google-explicit-constructor): most callers have one number for all ids.
  PageCounts(size_t of_all = 0, std::span<const uint32_t> of_each = {})
      : all(of_all), by_id(of_each) {}

  size_t of(const berth_operand& kv) const { return by_id.empty() ? all : by_id[kv.location]; }

  size_t all;
  std::span<const uint32_t> by_id;  // If not empty, it takes the place of `all`.
};

// The first position that a row sees, if it sees those below `length`. A window of 0 is none.
inline size_t WindowStart(size_t length, double window) {
  return window > 0 ? length - std::min(length, static_cast<size_t>(window)) : 0;
}

// Where the rows of store_kv and paged_attention have their keys and values. Every
// index in it comes from data, so this is where they are bounded.
class PageTable {
 public:
  PageTable(const Command& command, const Regions& regions, const PageCounts& counts)
      : positions_(regions.Find<const int32_t>(command.operands[kPositions])),
        pages_(regions.Find<const int32_t>(command.operands[kPages])),
        rows_per_lane_(command.dimension(kPositions, 1)),
        pages_per_lane_(command.dimension(kPages, 1)),
        page_length_(command.dimension(kKv, 0)),
        page_count_(counts.of(command.operands[kKv])) {}

  size_t rows_per_lane() const { return rows_per_lane_; }
  size_t page_length() const { return page_length_; }

  // The row's position plus one, or 0 if the row is masked: its position is
  // negative or past the table, or a page up to it does not exist.
  size_t Length(size_t row) const {
    const int32_t position = positions_[row];
    if (position < 0 || position / page_length_ >= pages_per_lane_) return 0;
    for (size_t first = 0; first <= static_cast<size_t>(position); first += page_length_) {
      if (Page(row, first) >= page_count_) return 0;
    }
    return static_cast<size_t>(position) + 1;
  }

  // `position` must be below Length(row).
  size_t Page(size_t row, size_t position) const {
    return static_cast<uint32_t>(
        pages_[row / rows_per_lane_ * pages_per_lane_ + position / page_length_]);
  }

 private:
  static constexpr int kPositions = BERTH_PAGED_POSITIONS;
  static constexpr int kPages = BERTH_PAGED_PAGES;
  static constexpr int kKv = BERTH_PAGED_KV;
  static_assert(kPositions == BERTH_STORE_POSITIONS && kPages == BERTH_STORE_PAGES &&
                kKv == BERTH_STORE_KV);

  const int32_t* positions_;
  const int32_t* pages_;
  size_t rows_per_lane_;
  size_t pages_per_lane_;
  size_t page_length_;
  size_t page_count_;
};

// Which slot has the weights for each choice of an expert op. This is where they are bounded.
class SlotTable {
 public:
  static constexpr uint32_t kNoExpert = UINT32_MAX;    // Its result is ResultOfNoExpert().
  static constexpr uint32_t kAbsent = UINT32_MAX - 1;  // Its result is left alone.

  SlotTable(const Command& command, const Regions& regions)
      : choices_(regions.Find<const float>(command.operands[BERTH_EXPERT_CHOICES])),
        slots_(regions.Find<const uint32_t>(command.operands[BERTH_EXPERT_SLOTS])),
        slot_count_(command.dimension(BERTH_EXPERT_WEIGHT, 0)),
        expert_count_(slots_ != nullptr ? command.dimension(BERTH_EXPERT_SLOTS, 0) : slot_count_),
        pairs_(regions.LiveRows(command) * command.dimension(BERTH_EXPERT_CHOICES, 1)) {}

  // The choices of all live rows.
  size_t pairs() const { return pairs_; }

  uint32_t SlotOf(size_t pair) const {
    const float choice = choices_[pair];
    if (!(choice >= 0 && choice < static_cast<float>(expert_count_))) return kNoExpert;
    const auto expert = static_cast<uint32_t>(choice);
    const uint32_t slot = slots_ != nullptr ? slots_[expert] : expert;
    return slot < slot_count_ ? slot : kAbsent;
  }

  // Zero, but for a choice that is not finite, which must not vanish.
  float ResultOfNoExpert(size_t pair) const { return std::isfinite(choices_[pair]) ? 0 : NAN; }

 private:
  const float* choices_;
  const uint32_t* slots_;
  size_t slot_count_;
  size_t expert_count_;
  size_t pairs_;
};

}  // namespace berth

#endif  // BERTH_KERNELS_REGIONS_H_
