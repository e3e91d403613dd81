// latent_attention and select_entries.
//
// A task has one row, so no result depends on another row. It lists the entries that the row sees,
// and takes a few heads at a time through them.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/arithmetic.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/ops.h"
#include "kernels/state_tables.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/latent_attention.cc"
#include "hwy/foreach_target.h"
// The headers that are compiled for each instruction set come after that one.
#include "kernels/cpu/activations-inl.h"
#include "kernels/cpu/scores-inl.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kTileHeads = 4;
// Of entries when scoring, and of vectors of a value when weighing.
constexpr size_t kTileLength = kHas32Registers ? 4 : 2;

// A thread's scratch: a list of entries, their numbers, and rows of scores.
template <typename Element>
struct EntryList {
  static size_t Stride(uint64_t most) { return RoundUp<size_t>(most, 64) + 16; }
  static uint64_t Bytes(uint64_t most) {
    return SaturatingMultiply(Stride(most), sizeof(void*) + (kTileHeads + 2) * sizeof(float));
  }

  EntryList(const Call& call, uint64_t most, size_t thread)
      : stride(Stride(most)),
        entries(reinterpret_cast<const Element**>(call.bindings.scratch + thread * Bytes(most))),
        numbers(reinterpret_cast<uint32_t*>(entries + stride)),
        totals(reinterpret_cast<float*>(numbers + stride)),
        scores(totals + stride) {}

  size_t stride;
  size_t count = 0;
  const Element** entries;
  uint32_t* numbers;  // These two are for select_entries.
  float* totals;
  float* scores;  // kTileHeads rows.
};

// Finds entries in the pages of one operand.
template <typename Element>
class Cache {
 public:
  Cache(const Call& call, size_t operand) : pages_(call.Find<const Element>(operand)) {
    if (pages_ == nullptr) return;
    stride_ = StateStride(call.command.tensor(operand));
    page_size_ = StatePageSize(call.command.tensor(operand));
  }

  const Element* At(EntryTable::Place place) const {
    return pages_ + place.page * page_size_ + place.slot * stride_;
  }

 private:
  const Element* pages_;
  size_t stride_ = 0;
  size_t page_size_ = 0;
};

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vectors' attributes.

// The products of `heads` consecutive queries with every entry. A short tile repeats its last head
// or entry.
template <typename Element>
HWY_NOINLINE void Score(const float* queries, size_t heads, size_t width,
                        EntryList<Element>& list) {
  for (size_t first = 0; first < list.count; first += kTileLength) {
    Floats sums[kTileHeads][kTileLength];
    for (auto& row : sums) std::ranges::fill(row, hn::Zero(kFloats));
    for (size_t i = 0; i < width; i += kLanes) {
      Floats keys[kTileLength];
      HWY_UNROLL(4)
      for (size_t k = 0; k < kTileLength; ++k)
        keys[k] = LoadWidened(list.entries[std::min(first + k, list.count - 1)] + i);
      HWY_UNROLL(4)
      for (size_t head = 0; head < kTileHeads; ++head) {
        const Floats query = LoadUpTo(queries + std::min(head, heads - 1) * width + i, width - i);
        HWY_UNROLL(4)
        for (size_t k = 0; k < kTileLength; ++k)
          sums[head][k] = hn::MulAdd(query, keys[k], sums[head][k]);
      }
    }
    HWY_UNROLL(16)
    for (size_t i = 0; i < kTileHeads * kTileLength; ++i) {
      list.scores[i / kTileLength * list.stride + first + i % kTileLength] =
          hn::ReduceSum(kFloats, sums[i / kTileLength][i % kTileLength]);
    }
  }
}

// Sums the first `width` elements of the entries, by the weights that the scores have become.
template <typename Element>
HWY_NOINLINE void Weigh(const EntryList<Element>& list, std::span<const float> inverse_totals,
                        size_t width, float* out) {
  const size_t last = (width - 1) / kLanes * kLanes;
  for (size_t column = 0; column < width; column += kTileLength * kLanes) {
    Floats sums[kTileHeads][kTileLength];
    for (auto& row : sums) std::ranges::fill(row, hn::Zero(kFloats));
    for (size_t entry = 0; entry < list.count; ++entry) {
      HWY_UNROLL(4)
      for (size_t v = 0; v < kTileLength; ++v) {
        const Floats value = LoadWidened(list.entries[entry] + std::min(column + v * kLanes, last));
        HWY_UNROLL(4)
        for (size_t head = 0; head < kTileHeads; ++head) {
          const Floats weight = hn::Set(kFloats, list.scores[head * list.stride + entry]);
          sums[head][v] = hn::MulAdd(weight, value, sums[head][v]);
        }
      }
    }
    HWY_UNROLL(16)
    for (size_t i = 0; i < kTileHeads * kTileLength; ++i) {
      const size_t head = i / kTileLength;
      const size_t at = column + i % kTileLength * kLanes;
      if (head >= inverse_totals.size() || at >= width) continue;
      StoreUpTo(hn::Mul(sums[head][i % kTileLength], hn::Set(kFloats, inverse_totals[head])),
                out + head * width + at, width - at);
    }
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

template <typename Element>
void AttendAs(const Call& call) {
  const Command& command = call.command;
  const LatentEntries seen(command, call.bindings.regions, call.bindings.kv_page_counts);
  const Cache<Element> tokens(call, BERTH_STATE);
  const Cache<Element> blocks(call, BERTH_LATENT_BLOCKS);
  const size_t heads = command.dimension(BERTH_STATE_X, 1);
  const size_t width = command.dimension(BERTH_STATE_X, 2);
  const size_t value_width = command.dimension(BERTH_LATENT_OUT, 2);
  const float* sinks = call.Find(BERTH_LATENT_SINKS);
  const size_t tiles = DivideRoundingUp(heads, kTileHeads);
  call.pool.Run(call.rows * tiles, [&](size_t task, size_t thread) HWY_ATTR {
    const size_t row = task / tiles;
    const size_t first = task % tiles * kTileHeads;
    const size_t count = std::min(kTileHeads, heads - first);
    EntryList<Element> list(call, LatentEntries::Most(command), thread);
    const bool is_finite = seen.ForEach(row, [&](size_t operand, EntryTable::Place place) {
      list.entries[list.count++] = (operand == BERTH_STATE ? tokens : blocks).At(place);
    });
    Score(call.Find(BERTH_STATE_X) + (row * heads + first) * width, count, width, list);
    std::array<float, kTileHeads> inverse_totals;
    for (size_t head = 0; head < count; ++head) {
      inverse_totals[head] = WeighScores(list.scores + head * list.stride, 0, list.count,
                                         static_cast<float>(command.attributes[BERTH_SCALE]),
                                         sinks != nullptr ? sinks + first + head : nullptr);
    }
    if (!is_finite) inverse_totals.fill(NAN);
    Weigh(list, std::span(inverse_totals).first(count), value_width,
          call.Find<float>(BERTH_LATENT_OUT) + (row * heads + first) * value_width);
  });
}

// Writes the numbers of the entries with the highest totals. It uses up the first row of scores.
template <typename Element>
void KeepHighest(const EntryList<Element>& list, std::span<float> out) {
  const std::span totals(list.totals, list.count);
  const bool is_finite = std::ranges::all_of(totals, [](float x) { return std::isfinite(x); });
  std::ranges::fill(out, is_finite ? -1 : NAN);
  if (!is_finite || totals.empty()) return;
  const size_t kept = std::min(out.size(), list.count);
  std::ranges::copy(totals, list.scores);
  std::nth_element(list.scores, list.scores + kept - 1, list.scores + list.count, std::greater());
  const float least = list.scores[kept - 1];
  auto ties = std::count(list.scores, list.scores + kept, least);
  for (size_t i = 0, next = 0; i < list.count; ++i) {
    if (totals[i] > least || (totals[i] == least && ties-- > 0))
      out[next++] = static_cast<float>(list.numbers[i]);
  }
}

uint64_t MostSelectable(const Command& command) {
  return uint64_t{command.dimension(BERTH_STATE_TABLE, 1)} * command.dimension(BERTH_STATE, 0);
}

template <typename Element>
void SelectAs(const Call& call) {
  const Command& command = call.command;
  const EntryTable table(command, call.bindings.regions, call.bindings.kv_page_counts,
                         BERTH_STATE_TABLE, command.attributes[0]);
  const Cache<Element> cache(call, BERTH_STATE);
  const size_t heads = command.dimension(BERTH_STATE_X, 1);
  const size_t width = command.dimension(BERTH_STATE_X, 2);
  const size_t kept = command.dimension(BERTH_SELECT_OUT, 1);
  call.pool.Run(call.rows, [&](size_t row, size_t thread) HWY_ATTR {
    EntryList<Element> list(call, MostSelectable(command), thread);
    table.ForEach(row, 0, [&](size_t entry, EntryTable::Place place) {
      list.numbers[list.count] = entry;
      list.totals[list.count] = 0;
      list.entries[list.count++] = cache.At(place);
    });
    for (size_t head = 0; head < heads; ++head) {
      if (head % kTileHeads == 0)
        Score(call.Find(BERTH_STATE_X) + (row * heads + head) * width,
              std::min(kTileHeads, heads - head), width, list);
      const float weight = call.Find(BERTH_SELECT_WEIGHTS)[row * heads + head];
      const float* products = list.scores + head % kTileHeads * list.stride;
      for (size_t i = 0; i < list.count; i += kLanes) {
        const Floats product = Activate(BERTH_ACTIVATION_RELU, hn::Load(kFloats, products + i));
        hn::Store(hn::MulAdd(hn::Set(kFloats, weight), product, hn::Load(kFloats, list.totals + i)),
                  kFloats, list.totals + i);
      }
    }
    KeepHighest(list, {call.Find<float>(BERTH_SELECT_OUT) + row * kept, kept});
  });
}

void Attend(const Call& call) {
  KernelType(call.command) == BERTH_TYPE_F16 ? AttendAs<hwy::float16_t>(call)
                                             : AttendAs<float>(call);
}

void Select(const Call& call) {
  KernelType(call.command) == BERTH_TYPE_F16 ? SelectAs<hwy::float16_t>(call)
                                             : SelectAs<float>(call);
}

uint64_t ListBytes(const Command& command) {
  return EntryList<float>::Bytes(command.op == BERTH_OP_SELECT_ENTRIES
                                     ? MostSelectable(command)
                                     : LatentEntries::Most(command));
}

}  // namespace
}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace berth::cpu {

HWY_EXPORT(Attend);
HWY_EXPORT(Select);
HWY_EXPORT(ListBytes);

void LatentAttention(const Call& call) { HWY_DYNAMIC_DISPATCH(Attend)(call); }

void SelectEntries(const Call& call) { HWY_DYNAMIC_DISPATCH(Select)(call); }

uint64_t EntryScratchBytes(const Command& command, size_t threads) {
  return SaturatingMultiply(HWY_DYNAMIC_DISPATCH(ListBytes)(command), threads);
}

}  // namespace berth::cpu
#endif  // HWY_ONCE
