// How host kernels find a sequence's state in BERTH_SPACE_STATE. Every index in a table comes from
// data, so this is where they are bounded.

#ifndef BERTH_KERNELS_STATE_TABLES_H_
#define BERTH_KERNELS_STATE_TABLES_H_

#include <algorithm>
#include <cmath>
#include <optional>

#include "kernels/regions.h"

namespace berth {

// One cache of store_entries, latent_attention or select_entries.
class EntryTable {
 public:
  struct Place {
    size_t page = 0;
    size_t slot = 0;
  };

  // `pages` is the position of the page table among the operands. The cache follows it.
  EntryTable(const Command& command, const Regions& regions, const PageCounts& counts, size_t pages,
             double block_length)
      : positions_(regions.Find<const int32_t>(command.operands[BERTH_STATE_POSITIONS])),
        pages_(regions.Find<const uint32_t>(command.operands[pages])),
        rows_per_lane_(command.dimension(BERTH_STATE_POSITIONS, 1)),
        pages_per_lane_(pages_ != nullptr ? command.dimension(pages, 1) : 0),
        page_length_(command.dimension(pages + 1, 0)),
        page_count_(pages_ != nullptr ? counts.of(command.operands[pages + 1]) : 0),
        block_length_(static_cast<size_t>(block_length)) {}

  // The entries that a lane's table has room for. 0 if the cache is absent.
  size_t capacity() const { return pages_per_lane_ * page_length_; }
  // The row's position plus one, or 0 if it is masked.
  size_t Tokens(size_t row) const { return std::max<int64_t>(int64_t{positions_[row]} + 1, 0); }
  // How many entries have blocks that end by the row's position.
  size_t Visible(size_t row) const { return std::min(Tokens(row) / block_length_, capacity()); }

  // Null if the entry is past the table, or its page does not exist.
  std::optional<Place> Find(size_t row, size_t entry) const {
    if (entry >= capacity()) return std::nullopt;
    const size_t page = pages_[row / rows_per_lane_ * pages_per_lane_ + entry / page_length_];
    if (page >= page_count_) return std::nullopt;
    return Place{page, entry % page_length_};
  }

  // Where store_entries puts the row, if anywhere.
  std::optional<Place> Destination(size_t row) const {
    if (Tokens(row) == 0 || Tokens(row) % block_length_ != 0) return std::nullopt;
    return Find(row, Tokens(row) / block_length_ - 1);
  }

  // Calls `visit(entry, place)` for each visible entry from `first` on that exists.
  template <typename Visit>
  void ForEach(size_t row, size_t first, const Visit& visit) const {
    for (size_t entry = first, end = Visible(row); entry < end;) {
      const size_t page_end = std::min(end, (entry / page_length_ + 1) * page_length_);
      const std::optional<Place> start = Find(row, entry);
      for (size_t i = 0; start && entry + i < page_end; ++i)
        visit(entry + i, Place{start->page, start->slot + i});
      entry = page_end;
    }
  }

 private:
  const int32_t* positions_;
  const uint32_t* pages_;
  size_t rows_per_lane_;
  size_t pages_per_lane_;
  size_t page_length_;
  size_t page_count_;
  size_t block_length_;
};

// The entries that the rows of a latent_attention see.
class LatentEntries {
 public:
  LatentEntries(const Command& command, const Regions& regions, const PageCounts& counts)
      : tokens_(command, regions, counts, BERTH_STATE_TABLE, /*block_length=*/1),
        blocks_(command, regions, counts, BERTH_LATENT_BLOCK_PAGES,
                command.attributes[BERTH_BLOCK_LENGTH]),
        selection_(regions.Find<const float>(command.operands[BERTH_LATENT_SELECTION])),
        selected_(command.dimension(BERTH_LATENT_SELECTION, 1)),
        window_(command.attributes[BERTH_WINDOW_LENGTH]) {}

  // No row sees more.
  static uint64_t Most(const Command& command) {
    const auto capacity = [&](size_t pages) {
      return uint64_t{command.dimension(pages, 1)} * command.dimension(pages + 1, 0);
    };
    const uint64_t tokens = capacity(BERTH_STATE_TABLE);
    return tokens - WindowStart(tokens, command.attributes[BERTH_WINDOW_LENGTH]) +
           (command.has(BERTH_LATENT_SELECTION) ? command.dimension(BERTH_LATENT_SELECTION, 1)
                                                : capacity(BERTH_LATENT_BLOCK_PAGES));
  }

  // Calls `visit(operand, place)` for each, in the order in which they are summed. Returns false if
  // the row's selection has a number that is not finite.
  template <typename Visit>
  bool ForEach(size_t row, const Visit& visit) const {
    if (tokens_.Tokens(row) == 0) return true;
    tokens_.ForEach(row, WindowStart(tokens_.Tokens(row), window_),
                    [&](size_t, EntryTable::Place place) { visit(BERTH_STATE, place); });
    if (selection_ == nullptr) {
      blocks_.ForEach(row, 0,
                      [&](size_t, EntryTable::Place place) { visit(BERTH_LATENT_BLOCKS, place); });
      return true;
    }
    for (const float number : std::span(selection_ + row * selected_, selected_)) {
      if (!std::isfinite(number)) return false;
      if (number < 0 || number >= static_cast<float>(blocks_.Visible(row))) continue;
      if (const auto place = blocks_.Find(row, static_cast<size_t>(number)))
        visit(BERTH_LATENT_BLOCKS, *place);
    }
    return true;
  }

  // How many a row sees, if all its pages exist and all that it selects are visible.
  size_t Count(size_t row) const {
    const size_t tokens = tokens_.Visible(row);
    const size_t blocks = blocks_.Visible(row);
    return tokens - WindowStart(tokens, window_) +
           (selected_ > 0 ? std::min(blocks, selected_) : blocks);
  }

 private:
  EntryTable tokens_;
  EntryTable blocks_;
  const float* selection_;
  size_t selected_;
  double window_;
};

// One lane of a recurrent op.
class RecurrentLane {
 public:
  RecurrentLane(const Command& command, const Regions& regions, const PageCounts& counts,
                size_t lane)
      : positions_(regions.Find<const int32_t>(command.operands[BERTH_STATE_POSITIONS])),
        first_row_(lane * command.dimension(BERTH_STATE_POSITIONS, 1)),
        end_row_(first_row_ + command.dimension(BERTH_STATE_POSITIONS, 1)) {
    const auto* slots = regions.Find<const uint32_t>(command.operands[BERTH_STATE_TABLE]);
    const size_t count = counts.of(command.operands[BERTH_STATE]);
    if (slots[2 * lane] < count) source_ = slots[2 * lane];
    if (slots[2 * lane + 1] < count) destination_ = slots[2 * lane + 1];
  }

  size_t first_row() const { return first_row_; }
  size_t end_row() const { return end_row_; }
  // Without a source, the state starts as zeros. Without a destination, every row is masked.
  std::optional<size_t> source() const { return source_; }
  std::optional<size_t> destination() const { return destination_; }
  // Negative for a masked row. At position 0, the state starts as zeros again.
  int32_t Position(size_t row) const { return destination_ ? positions_[row] : -1; }

 private:
  const int32_t* positions_;
  size_t first_row_;
  size_t end_row_;
  std::optional<size_t> source_;
  std::optional<size_t> destination_;
};

// The query and key that a head of a delta_rule uses.
inline size_t KeyHeadOf(const Command& command, size_t head) {
  const auto key_heads = static_cast<size_t>(command.attributes[BERTH_KEY_HEADS]);
  return command.attributes[BERTH_CYCLIC] != 0
             ? head % key_heads
             : head / (command.dimension(BERTH_STATE, 0) / key_heads);
}

}  // namespace berth

#endif  // BERTH_KERNELS_STATE_TABLES_H_
