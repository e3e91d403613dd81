// paged_attention.
//
// A task takes a few queries that share a lane and a group through three passes:
// scores, softmax and the weighted sum. Scores are summed over dimensions and
// results over positions, each in order, so the tiling cannot change a result.

#include <algorithm>
#include <array>
#include <limits>

#include "base/arithmetic.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include "hwy/foreach_target.h"
// The headers that are compiled for each instruction set come after that one.
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kTileQueries = 6;
constexpr size_t kTileVectors = kHas32Registers ? 4 : 2;
constexpr size_t kTileWidth = kTileVectors * kLanes;
static_assert(KvLayout::kKeyPadding % kTileWidth == 0 && KvLayout::kValuePadding % kLanes == 0);

// The floats in a query's row of scores. A page's padding may spill past its end.
// An odd number of cache lines keeps the rows out of each other's cache sets.
size_t ScoreStride(const Command& command) {
  const size_t positions =
      command.dimension(BERTH_PAGED_PAGES, 1) * command.dimension(BERTH_PAGED_KV, 0);
  return RoundUp(positions, KvLayout::kKeyPadding) + KvLayout::kKeyPadding + 16;
}

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vectors' attributes.
template <size_t kQueries, size_t kVectors>
struct Sums {
  HWY_INLINE Sums() {
    HWY_UNROLL(24)
    for (size_t i = 0; i < kQueries * kVectors; ++i) {
      at[i / kVectors][i % kVectors] = hn::Zero(kFloats);
    }
  }

  // Adds factors[query][first + i] times row i of `matrix`, for each i below `count`.
  // Meanwhile it asks for the same rows of the matrix that comes `next`.
  template <typename Element>
  HWY_INLINE void Add(const std::array<const float*, kTileQueries>& factors, size_t first,
                      size_t count, const Element* matrix, const Element* next, size_t stride) {
    for (size_t i = first; i < first + count; ++i, matrix += stride, next += stride) {
      Floats row[kVectors];
      HWY_UNROLL(4)
      for (size_t v = 0; v < kVectors; ++v) {
        row[v] = LoadWidened(matrix + v * kLanes);
        if (v * kLanes * sizeof(Element) % kAlignment == 0) __builtin_prefetch(next + v * kLanes, 0, 2);
      }
      HWY_UNROLL(6)
      for (size_t query = 0; query < kQueries; ++query) {
        const Floats factor = hn::Set(kFloats, factors[query][i]);
        HWY_UNROLL(4)
        for (size_t v = 0; v < kVectors; ++v) at[query][v] = hn::MulAdd(factor, row[v], at[query][v]);
      }
    }
  }

  Floats at[kQueries][kVectors];
};
// NOLINTEND(modernize-avoid-c-arrays)

// Turns the first `length` scores into weights, and the rest up to `end` into
// zeros. Returns 1 over their sum.
float Softmax(float* scores, size_t length, size_t end, float scale) {
  // Anything lower counts for nothing, and would slow the sums with denormals.
  const Floats lowest = hn::Set(kFloats, -50);
  std::fill(scores + length, scores + RoundUp(length, kLanes),
            -std::numeric_limits<float>::infinity());
  Floats highest = hn::Set(kFloats, -std::numeric_limits<float>::infinity());
  for (size_t i = 0; i < length; i += kLanes) highest = hn::Max(highest, hn::Load(kFloats, scores + i));
  highest = hn::MaxOfLanes(kFloats, highest);

  Floats total = hn::Zero(kFloats);
  size_t i = 0;
  for (; i < length; i += kLanes) {
    const Floats x = hn::Mul(hn::Sub(hn::Load(kFloats, scores + i), highest), hn::Set(kFloats, scale));
    Floats weights = hn::IfThenZeroElse(hn::Lt(x, lowest), Exp(x));
    if (length - i < kLanes) weights = hn::IfThenElseZero(hn::FirstN(kFloats, length - i), weights);
    hn::Store(weights, kFloats, scores + i);
    total = hn::Add(total, weights);
  }
  for (; i < end; i += kLanes) hn::Store(hn::Zero(kFloats), kFloats, scores + i);
  return length > 0 ? 1 / hn::ReduceSum(kFloats, total) : 0;
}

template <typename Element>
class Attention {
 public:
  explicit Attention(const Call& call)
      : call_(call),
        table_(call.command, call.bindings.regions, call.bindings.kv_page_count),
        layout_(call.command.tensor(BERTH_PAGED_KV)),
        pages_(call.Find<const Element>(BERTH_PAGED_KV)),
        groups_(call.command.dimension(BERTH_PAGED_QUERIES, 1)),
        members_(call.command.dimension(BERTH_PAGED_QUERIES, 2)),
        width_(call.command.dimension(BERTH_PAGED_QUERIES, 3)),
        score_stride_(ScoreStride(call.command)) {}

  void Run() const {
    const size_t lane_rows = table_.rows_per_lane();
    const size_t lanes = DivideRoundingUp(call_.rows, lane_rows);
    const size_t tiles = DivideRoundingUp(std::min(lane_rows, call_.rows) * members_, kTileQueries);
    call_.pool.Run(lanes * groups_ * tiles, [&](size_t task, size_t thread) HWY_ATTR {
      // Queries are numbered row * members + member.
      const size_t lane = task / tiles / groups_;
      const size_t first = lane * lane_rows * members_ + task % tiles * kTileQueries;
      const size_t end = std::min((lane + 1) * lane_rows, call_.rows) * members_;
      if (first >= end) return;
      float* scores =
          reinterpret_cast<float*>(call_.bindings.scratch) + thread * kTileQueries * score_stride_;
      WithConstant<kTileQueries>(std::min(end - first, kTileQueries), [&](auto count) HWY_ATTR {
        RunTile<count()>(first, task / tiles % groups_, scores);
      });
    });
  }

 private:
  struct Tile {
    size_t row;  // Any of its rows: they share a page table.
    size_t group;
    size_t end;  // The most positions that one of its queries sees.
    std::array<const float*, kTileQueries> queries;
    std::array<const float*, kTileQueries> weights;
    std::array<float, kTileQueries> inverse_totals;
    std::array<float*, kTileQueries> outs;
  };

  template <size_t kQueries>
  void RunTile(size_t first, size_t group, float* scores) const {
    Tile tile = {.row = first / members_, .group = group};
    std::array<size_t, kQueries> lengths;
    for (size_t i = 0; i < kQueries; ++i) {
      const size_t row = (first + i) / members_;
      const size_t at = ((row * groups_ + group) * members_ + (first + i) % members_) * width_;
      lengths[i] = i > 0 && (first + i) % members_ > 0 ? lengths[i - 1] : table_.Length(row);
      tile.end = std::max(tile.end, lengths[i]);
      tile.queries[i] = call_.Find(BERTH_PAGED_QUERIES) + at;
      tile.outs[i] = call_.Find<float>(BERTH_PAGED_OUT) + at;
      tile.weights[i] = scores + i * score_stride_;
    }
    Score<kQueries>(tile, scores);
    for (size_t i = 0; i < kQueries; ++i) {
      tile.inverse_totals[i] = Softmax(scores + i * score_stride_, lengths[i], tile.end,
                                       static_cast<float>(call_.command.attributes[0]));
    }
    size_t column = 0;
    for (; column + kTileWidth <= width_; column += kTileWidth) {
      Weigh<kQueries, kTileVectors>(tile, column);
    }
    for (; column < width_; column += kLanes) Weigh<kQueries, 1>(tile, column);
  }

  const Element* Keys(const Tile& tile, size_t position) const {
    return pages_ + layout_.KeysAt(table_.Page(tile.row, position), tile.group);
  }
  const Element* Values(const Tile& tile, size_t position) const {
    return pages_ + layout_.ValuesAt(table_.Page(tile.row, position), tile.group);
  }

  template <size_t kQueries>
  HWY_NOINLINE void Score(const Tile& tile, float* scores) const {
    const size_t page_length = table_.page_length();
    for (size_t first = 0; first < tile.end; first += page_length) {
      const Element* keys = Keys(tile, first);
      const Element* next = Keys(tile, first + page_length < tile.end ? first + page_length : first);
      for (size_t slot = 0; slot < std::min(page_length, tile.end - first); slot += kTileWidth) {
        Sums<kQueries, kTileVectors> sums;
        sums.Add(tile.queries, 0, width_, keys + slot, next + slot, layout_.key_stride);
        HWY_UNROLL(24)
        for (size_t i = 0; i < kQueries * kTileVectors; ++i) {
          hn::StoreU(sums.at[i / kTileVectors][i % kTileVectors], kFloats,
                     scores + i / kTileVectors * score_stride_ + first + slot +
                         i % kTileVectors * kLanes);
        }
      }
    }
  }

  template <size_t kQueries, size_t kVectors>
  HWY_NOINLINE void Weigh(const Tile& tile, size_t column) const {
    const size_t page_length = table_.page_length();
    Sums<kQueries, kVectors> sums;
    for (size_t first = 0; first < tile.end; first += page_length) {
      const size_t next = first + page_length < tile.end ? first + page_length : first;
      sums.Add(tile.weights, first, std::min(page_length, tile.end - first),
               Values(tile, first) + column, Values(tile, next) + column, layout_.value_stride);
    }
    HWY_UNROLL(24)
    for (size_t i = 0; i < kQueries * kVectors; ++i) {
      const size_t query = i / kVectors;
      const size_t at = column + i % kVectors * kLanes;
      StoreUpTo(hn::Mul(sums.at[query][i % kVectors], hn::Set(kFloats, tile.inverse_totals[query])),
                tile.outs[query] + at, width_ - at);
    }
  }

  const Call& call_;
  PageTable table_;
  KvLayout layout_;
  const Element* pages_;
  size_t groups_;
  size_t members_;
  size_t width_;
  size_t score_stride_;
};

}  // namespace

void Attend(const Call& call) {
  if (call.command.tensor(BERTH_PAGED_KV).type == BERTH_TYPE_F16) {
    Attention<hwy::float16_t>(call).Run();
  } else {
    Attention<float>(call).Run();
  }
}

uint64_t ScoreBytes(const Command& command) {
  return kTileQueries * ScoreStride(command) * sizeof(float);
}

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace berth::cpu {

HWY_EXPORT(Attend);
HWY_EXPORT(ScoreBytes);

void PagedAttention(const Call& call) { HWY_DYNAMIC_DISPATCH(Attend)(call); }

uint64_t PagedAttentionScratchBytesPerThread(const Command& command) {
  return HWY_DYNAMIC_DISPATCH(ScoreBytes)(command);
}

}  // namespace berth::cpu
#endif  // HWY_ONCE
