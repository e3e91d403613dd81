// paged_attention and attention.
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
#include "kernels/encoding.h"
#include "kernels/tensor.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include "hwy/foreach_target.h"
// The headers that are compiled for each instruction set come after that one.
#include "kernels/cpu/scores-inl.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kTileQueries = 6;
// Few queries need more vectors, to have enough sums under way at once.
constexpr size_t TileVectors(size_t queries) { return kHas32Registers || queries <= 2 ? 4 : 2; }
static_assert(KvLayout::kKeyPadding % (4 * kLanes) == 0 && KvLayout::kValuePadding % kLanes == 0);

// The floats in a query's row of scores. A page's padding may spill past its end.
// An odd number of cache lines keeps the rows out of each other's cache sets.
size_t ScoreStride(size_t positions) {
  return RoundUp(positions, KvLayout::kKeyPadding) + KvLayout::kKeyPadding + 16;
}

// Scratch starts with each thread's scores.
uint64_t ScoreBytes(size_t positions, size_t threads) {
  return SaturatingMultiply(kTileQueries * ScoreStride(positions) * sizeof(float), threads);
}

using Factors = std::array<const float*, kTileQueries>;  // A row for each query.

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
  HWY_INLINE void Add(const Factors& factors, size_t first, size_t count, const Element* matrix,
                      const Element* next, size_t stride) {
    for (size_t i = first; i < first + count; ++i, matrix += stride, next += stride) {
      Floats row[kVectors];
      HWY_UNROLL(4)
      for (size_t v = 0; v < kVectors; ++v) {
        row[v] = LoadWidened(matrix + v * kLanes);
        if (v * kLanes * sizeof(Element) % kAlignment == 0)
          __builtin_prefetch(next + v * kLanes, 0, 2);
      }
      HWY_UNROLL(6)
      for (size_t query = 0; query < kQueries; ++query) {
        const Floats factor = hn::Set(kFloats, factors[query][i]);
        HWY_UNROLL(4)
        for (size_t v = 0; v < kVectors; ++v)
          at[query][v] = hn::MulAdd(factor, row[v], at[query][v]);
      }
    }
  }

  Floats at[kQueries][kVectors];
};
// NOLINTEND(modernize-avoid-c-arrays)

// The keys and values of `attention`, laid out as one page for each lane.
class DensePages {
 public:
  static berth_tensor Page(const Command& command) {
    const berth_tensor& out = command.tensor(BERTH_ATTENTION_OUT);
    return MakeTensor(BERTH_TYPE_F32, {command.tensor(BERTH_ATTENTION_MASK).dimensions[1],
                                       out.dimensions[1], out.dimensions[3]});
  }

  explicit DensePages(const Call& call)
      : mask_(call.Find<const int32_t>(BERTH_ATTENTION_MASK)),
        length_(call.command.dimension(BERTH_ATTENTION_MASK, 1)) {}

  // Copies in the rows that are not masked, with no gaps between them.
  void Fill(const Call& call, float* pages) const {
    const KvLayout layout(Page(call.command));
    const size_t heads = call.command.dimension(BERTH_ATTENTION_QKV, 1);
    const size_t groups = call.command.dimension(BERTH_ATTENTION_OUT, 1);
    const size_t width = call.command.dimension(BERTH_ATTENTION_OUT, 3);
    call.pool.Run(DivideRoundingUp(call.rows, length_) * groups, [&](size_t task, size_t) HWY_ATTR {
      const size_t lane = task / groups;
      const size_t group = task % groups;
      float* keys = pages + layout.KeysAt(lane, group);
      float* values = pages + layout.ValuesAt(lane, group);
      for (size_t row = lane * length_; row < (lane + 1) * length_; ++row) {
        if (mask_[row] == 0) continue;
        const float* key =
            call.Find(BERTH_ATTENTION_QKV) + ((row + 1) * heads - 2 * groups + group) * width;
        for (size_t i = 0; i < width; ++i) keys[i * layout.key_stride] = key[i];
        std::copy_n(key + groups * width, width, values);
        ++keys;
        values += layout.value_stride;
      }
    });
  }

  // As in PageTable.
  size_t rows_per_lane() const { return length_; }
  size_t page_length() const { return length_; }
  size_t Page(size_t row, size_t /*position*/) const { return row / length_; }
  size_t Length(size_t row) const {
    const int32_t* lane = mask_ + row / length_ * length_;
    return length_ - std::count(lane, lane + length_, 0);
  }

 private:
  const int32_t* mask_;
  size_t length_;
};

// For both ops, operand 1 starts each row with the queries.
template <typename Element, typename Table>
class Attender {
 public:
  Attender(const Call& call, const Table& table, const berth_tensor& page, const Element* pages,
           size_t most_positions)
      : call_(call),
        table_(table),
        layout_(page),
        pages_(pages),
        out_(call.Find<float>(ResultIndex(call.command.op))),
        groups_(page.dimensions[1]),
        members_(call.command.dimension(ResultIndex(call.command.op), 2)),
        width_(page.dimensions[2]),
        query_stride_(ElementCount(call.command.tensor(1)) / call.command.dimension(1, 0)),
        score_stride_(ScoreStride(most_positions)) {
    if (call.command.op != BERTH_OP_PAGED_ATTENTION) return;
    window_ = call.command.attributes[BERTH_WINDOW_LENGTH];
    sinks_ = call.Find(BERTH_PAGED_SINKS);
  }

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
  static constexpr bool kIsQuantized = std::is_same_v<Element, int8_t>;

  // How many dimensions share a scale.
  size_t BlockWidth() const { return kIsQuantized ? kBlockLength : width_; }
  static const hwy::float16_t* AsScales(const Element* place) {
    return reinterpret_cast<const hwy::float16_t*>(place);
  }

  struct Tile {
    size_t row;  // Any of its rows: they share a page table.
    size_t group;
    size_t start;  // These two take in every position that one of its queries sees.
    size_t end;
    Factors queries;
    Factors weights;
    std::array<float, kTileQueries> inverse_totals;
    std::array<float*, kTileQueries> outs;
  };

  template <size_t kQueries>
  void RunTile(size_t first, size_t group, float* scores) const {
    Tile tile = {.row = first / members_, .group = group, .start = SIZE_MAX};
    std::array<size_t, kQueries> lengths;
    for (size_t i = 0; i < kQueries; ++i) {
      const size_t row = (first + i) / members_;
      const size_t column = (group * members_ + (first + i) % members_) * width_;
      lengths[i] = i > 0 && (first + i) % members_ > 0 ? lengths[i - 1] : table_.Length(row);
      if (lengths[i] > 0) tile.start = std::min(tile.start, WindowStart(lengths[i], window_));
      tile.end = std::max(tile.end, lengths[i]);
      tile.queries[i] = call_.Find(1) + row * query_stride_ + column;
      tile.outs[i] = out_ + row * groups_ * members_ * width_ + column;
      tile.weights[i] = scores + i * score_stride_;
    }
    tile.start = std::min(tile.start, tile.end);
    Score<kQueries>(tile, scores);
    for (size_t i = 0; i < kQueries; ++i) {
      float* own = scores + i * score_stride_;
      const size_t start = std::max(WindowStart(lengths[i], window_), tile.start);
      tile.inverse_totals[i] = WeighScores(
          own, start, lengths[i], static_cast<float>(call_.command.attributes[0]),
          sinks_ != nullptr ? sinks_ + group * members_ + (first + i) % members_ : nullptr);
      std::fill(own + tile.start, own + start, 0);
      std::fill(own + std::max(start, lengths[i]), own + tile.end, 0);
    }
    Weigh<kQueries>(tile);
  }

  const Element* Keys(const Tile& tile, size_t position) const {
    return pages_ + layout_.KeysAt(table_.Page(tile.row, position), tile.group);
  }
  const Element* Values(const Tile& tile, size_t position) const {
    return pages_ + layout_.ValuesAt(table_.Page(tile.row, position), tile.group);
  }

  template <size_t kQueries>
  HWY_NOINLINE void Score(const Tile& tile, float* scores) const {
    constexpr size_t kVectors = TileVectors(kQueries);
    const size_t page_length = table_.page_length();
    for (size_t first = tile.start - tile.start % page_length; first < tile.end;
         first += page_length) {
      const Element* keys = Keys(tile, first);
      const Element* next =
          Keys(tile, first + page_length < tile.end ? first + page_length : first);
      const size_t count = std::min(page_length, tile.end - first);
      size_t slot = 0;
      for (; slot + kVectors / 2 * kLanes < count; slot += kVectors * kLanes)
        ScoreSlots<kQueries, kVectors>(tile, keys, next, slot, scores + first);
      if (slot < count) ScoreSlots<kQueries, kVectors / 2>(tile, keys, next, slot, scores + first);
    }
  }

  // Scores kVectors vectors of a page's positions, from `slot` on.
  template <size_t kQueries, size_t kVectors>
  HWY_INLINE void ScoreSlots(const Tile& tile, const Element* keys, const Element* next,
                             size_t slot, float* scores) const {
    for (size_t from = 0; from < width_; from += BlockWidth()) {
      const size_t at = from * layout_.key_stride + slot;
      Sums<kQueries, kVectors> sums;
      sums.Add(tile.queries, from, std::min(BlockWidth(), width_ - from), keys + at, next + at,
               layout_.key_stride);
      const size_t scales = layout_.keys_size + layout_.ScaleAt(from, slot);
      if (kIsQuantized) __builtin_prefetch(next + scales, 0, 2);
      HWY_UNROLL(24)
      for (size_t i = 0; i < kQueries * kVectors; ++i) {
        const size_t lane = i % kVectors * kLanes;
        float* own = scores + i / kVectors * score_stride_ + slot + lane;
        Floats sum = sums.at[i / kVectors][i % kVectors];
        if constexpr (kIsQuantized) {
          sum = hn::MulAdd(sum, LoadWidened(AsScales(keys + scales) + lane),
                           from == 0 ? hn::Zero(kFloats) : hn::LoadU(kFloats, own));
        }
        hn::StoreU(sum, kFloats, own);
      }
    }
  }

  // Some positions of one page.
  struct Rows {
    Factors weights;
    size_t count;
    const Element* values;
    const Element* next;  // The same rows of the page that follows.
  };

  // Page by page, so that each is read in one go. The results hold the sums in between.
  template <size_t kQueries>
  HWY_NOINLINE void Weigh(const Tile& tile) const {
    const size_t page_length = table_.page_length();
    for (size_t query = 0; query < kQueries; ++query) std::fill_n(tile.outs[query], width_, 0);
    for (size_t first = tile.start, slot = first % page_length; first < tile.end; slot = 0) {
      const size_t end = std::min(first - slot + page_length, tile.end);
      const size_t offset = slot * layout_.value_stride;
      Rows rows = {{},
                   end - first,
                   Values(tile, first) + offset,
                   Values(tile, end < tile.end ? end : first) + offset};
      for (size_t query = 0; query < kQueries; ++query)
        rows.weights[query] = tile.weights[query] + first;
      if constexpr (kIsQuantized) {
        AddBlocks<kQueries>(tile, rows, slot);
      } else {
        AddColumns<kQueries, TileVectors(kQueries)>(tile, rows, 0, width_);
      }
      first = end;
    }
    for (size_t query = 0; query < kQueries; ++query) {
      const Floats inverse = hn::Set(kFloats, tile.inverse_totals[query]);
      float* out = tile.outs[query];
      for (size_t i = 0; i < width_; i += kLanes)
        StoreUpTo(hn::Mul(LoadUpTo(out + i, width_ - i), inverse), out + i, width_ - i);
    }
  }

  // The scales of a block of values go into its weights, which are fewer.
  template <size_t kQueries>
  HWY_INLINE void AddBlocks(const Tile& tile, const Rows& rows, size_t slot) const {
    constexpr size_t kRun = 64;
    constexpr size_t kVectors = std::min(TileVectors(kQueries), kBlockLength / kLanes);
    HWY_ALIGN std::array<float, kQueries * kRun> scaled;
    for (size_t done = 0; done < rows.count; done += kRun) {
      Rows run = {{},
                  std::min(kRun, rows.count - done),
                  rows.values + done * layout_.value_stride,
                  rows.next + done * layout_.value_stride};
      for (size_t query = 0; query < kQueries; ++query) run.weights[query] = &scaled[query * kRun];
      for (size_t from = 0; from < width_; from += kBlockLength) {
        const size_t scales =
            layout_.values_size - slot * layout_.value_stride + layout_.ScaleAt(from, slot + done);
        __builtin_prefetch(rows.next + scales, 0, 2);
        __builtin_prefetch(rows.next + scales + kAlignment, 0, 2);
        for (size_t i = 0; i < run.count; i += kLanes) {
          const Floats scale = LoadWidened(AsScales(rows.values + scales) + i);
          for (size_t query = 0; query < kQueries; ++query) {
            hn::Store(hn::Mul(hn::LoadU(kFloats, rows.weights[query] + done + i), scale), kFloats,
                      &scaled[query * kRun + i]);
          }
        }
        AddColumns<kQueries, kVectors>(tile, run, from, std::min(from + kBlockLength, width_));
      }
    }
  }

  template <size_t kQueries, size_t kVectors>
  HWY_INLINE void AddColumns(const Tile& tile, const Rows& rows, size_t column, size_t end) const {
    for (; kVectors == 1 ? column < end : column + kVectors * kLanes <= end;
         column += kVectors * kLanes) {
      const size_t left = kVectors == 1 ? end - column : kLanes;
      const auto place = [&](size_t i) {
        return tile.outs[i / kVectors] + column + i % kVectors * kLanes;
      };
      Sums<kQueries, kVectors> sums;
      HWY_UNROLL(24)
      for (size_t i = 0; i < kQueries * kVectors; ++i)
        sums.at[i / kVectors][i % kVectors] = LoadUpTo(place(i), left);
      sums.Add(rows.weights, 0, rows.count, rows.values + column, rows.next + column,
               layout_.value_stride);
      HWY_UNROLL(24)
      for (size_t i = 0; i < kQueries * kVectors; ++i)
        StoreUpTo(sums.at[i / kVectors][i % kVectors], place(i), left);
    }
    if constexpr (kVectors > 1) AddColumns<kQueries, 1>(tile, rows, column, end);
  }

  const Call& call_;
  Table table_;
  KvLayout layout_;
  const Element* pages_;
  float* out_;
  size_t groups_;
  size_t members_;
  size_t width_;
  size_t query_stride_;
  size_t score_stride_;
  double window_ = 0;
  const float* sinks_ = nullptr;
};

}  // namespace

size_t PagedPositions(const Command& command) {
  return command.dimension(BERTH_PAGED_PAGES, 1) * command.dimension(BERTH_PAGED_KV, 0);
}

void AttendPaged(const Call& call) {
  const PageTable table(call.command, call.bindings.regions, call.bindings.kv_page_counts);
  const berth_tensor& page = call.command.tensor(BERTH_PAGED_KV);
  const size_t positions = PagedPositions(call.command);
  if (page.type == BERTH_TYPE_F16) {
    Attender(call, table, page, call.Find<const hwy::float16_t>(BERTH_PAGED_KV), positions).Run();
  } else if (page.type == BERTH_TYPE_Q8_0) {
    Attender(call, table, page, call.Find<const int8_t>(BERTH_PAGED_KV), positions).Run();
  } else {
    Attender(call, table, page, call.Find(BERTH_PAGED_KV), positions).Run();
  }
}

uint64_t PagedScratch(const Command& command, size_t threads) {
  return ScoreBytes(PagedPositions(command), threads);
}

void AttendDense(const Call& call) {
  const DensePages table(call);
  auto* pages = reinterpret_cast<float*>(call.bindings.scratch +
                                         ScoreBytes(table.page_length(), call.pool.threads()));
  table.Fill(call, pages);
  Attender(call, table, DensePages::Page(call.command), pages, table.page_length()).Run();
}

uint64_t DenseScratch(const Command& command, size_t threads) {
  return ScoreBytes(command.dimension(BERTH_ATTENTION_MASK, 1), threads) +
         command.dimension(BERTH_ATTENTION_MASK, 0) * KvPageBytes(DensePages::Page(command));
}

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace berth::cpu {

HWY_EXPORT(AttendPaged);
HWY_EXPORT(PagedScratch);
HWY_EXPORT(AttendDense);
HWY_EXPORT(DenseScratch);

void PagedAttention(const Call& call) { HWY_DYNAMIC_DISPATCH(AttendPaged)(call); }

uint64_t PagedAttentionScratchBytes(const Command& command, size_t threads) {
  return HWY_DYNAMIC_DISPATCH(PagedScratch)(command, threads);
}

void Attention(const Call& call) { HWY_DYNAMIC_DISPATCH(AttendDense)(call); }

uint64_t AttentionScratchBytes(const Command& command, size_t threads) {
  return HWY_DYNAMIC_DISPATCH(DenseScratch)(command, threads);
}

}  // namespace berth::cpu
#endif  // HWY_ONCE
