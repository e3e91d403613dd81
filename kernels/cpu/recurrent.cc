// The recurrent ops. Each takes a lane's rows one after another, with the same arithmetic for each
// row, so where a prompt is cut into jobs changes no bit. Channels and heads are shared out.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/arithmetic.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/ops.h"
#include "kernels/shapes.h"
#include "kernels/state_tables.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/recurrent.cc"
#include "hwy/foreach_target.h"
// The headers that are compiled for each instruction set come after that one.
#include "kernels/cpu/activations-inl.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kChannelsPerTask = 512;
// So many vectors of each row of a delta rule's matrix go through all tokens together. For a head
// of 128 by 128 they stay in the first-level cache.
constexpr size_t kStripVectors = 2;
constexpr size_t kStripWidth = kStripVectors * kLanes;

// A lane, with the addresses of its slots.
struct Lane : RecurrentLane {
  Lane(const Call& call, size_t index)
      : RecurrentLane(call.command, call.bindings.regions, call.bindings.kv_page_counts, index) {
    const auto address = [&](std::optional<size_t> slot) {
      return slot ? call.Find<float>(BERTH_STATE) +
                        *slot * StatePageSize(call.command.tensor(BERTH_STATE))
                  : nullptr;
    };
    from = address(source());
    to = address(destination());
  }

  const float* from;  // Null for zeros.
  float* to;          // Null if every row is masked.
};

// Calls `function(lane, first channel, end channel)` for all of `channels` in every lane.
template <typename Function>
void ForEachStretch(const Call& call, size_t channels, const Function& function) {
  const size_t stretches = DivideRoundingUp(channels, kChannelsPerTask);
  call.pool.Run(call.command.dimension(BERTH_STATE_POSITIONS, 0) * stretches,
                [&](size_t task, size_t /*thread*/) HWY_ATTR {
                  const size_t first = task % stretches * kChannelsPerTask;
                  function(Lane(call, task / stretches), first,
                           std::min(first + kChannelsPerTask, channels));
                });
}

void Convolve(const Call& call) {
  const size_t history = call.command.dimension(BERTH_STATE, 0);
  const size_t width = call.command.dimension(BERTH_STATE, 1);
  const size_t stride = StateStride(call.command.tensor(BERTH_STATE));
  const auto activation = static_cast<uint32_t>(call.command.attributes[0]);
  const float* taps = call.Find(BERTH_CAUSAL_TAPS);
  ForEachStretch(call, width, [&](const Lane& lane, size_t first, size_t end) HWY_ATTR {
    std::array<const float*, kMaxCausalHistory + 1> rows{};  // Oldest first. Null is zeros.
    for (size_t i = 0; lane.from != nullptr && i < history; ++i) rows[i] = lane.from + i * stride;
    for (size_t row = lane.first_row(); row < lane.end_row(); ++row) {
      float* out = call.Find<float>(BERTH_CAUSAL_OUT) + row * width;
      if (lane.Position(row) < 0) {
        std::fill(out + first, out + end, 0);
        continue;
      }
      if (lane.Position(row) == 0) rows.fill(nullptr);
      rows[history] = call.Find(BERTH_STATE_X) + row * width;
      for (size_t i = first; i < end; i += kLanes) {
        Floats sum = hn::Zero(kFloats);
        for (size_t tap = 0; tap <= history; ++tap) {
          const Floats x =
              rows[tap] != nullptr ? LoadUpTo(rows[tap] + i, end - i) : hn::Zero(kFloats);
          sum = hn::MulAdd(x, LoadUpTo(taps + tap * width + i, end - i), sum);
        }
        StoreUpTo(Activate(activation, sum), out + i, end - i);
      }
      std::shift_left(rows.begin(), rows.end(), 1);
    }
    // Oldest first, since the slot may be the one that the rows are in.
    for (size_t i = 0; lane.to != nullptr && i < history; ++i) {
      for (size_t at = first; at < end; at += kLanes) {
        StoreUpTo(rows[i] != nullptr ? LoadUpTo(rows[i] + at, end - at) : hn::Zero(kFloats),
                  lane.to + i * stride + at, end - at);
      }
    }
  });
}

// One token of one head.
struct DeltaToken {
  const float* query;
  const float* key;
  float query_scale;
  float key_scale;
  float decay;
  float rate;
};

// Some columns of a matrix, with room for kStripWidth. Null is zeros.
template <typename Float>
struct Strip {
  Float* values;
  size_t stride;
};

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vectors' attributes.

// Takes `kVectors` of each row of the matrix through one token. `left` counts the columns from the
// strip's start on. Even and odd rows are summed apart, to hide the latency.
template <size_t kVectors>
HWY_INLINE void Advance(const DeltaToken& token, size_t depth, Strip<const float> from,
                        Strip<float> to, const float* value, float* out, size_t left) {
  Floats sums[2][kVectors];
  const auto clear = [&]() HWY_ATTR {
    for (auto& half : sums) std::ranges::fill(half, hn::Zero(kFloats));
  };
  const auto for_each_row = [&](const auto& visit) HWY_ATTR {
    size_t i = 0;
    for (; i + 2 <= depth; i += 2) {
      visit(i, sums[0]);
      visit(i + 1, sums[1]);
    }
    if (i < depth) visit(i, sums[0]);
  };
  clear();
  for_each_row([&](size_t i, auto& sum) HWY_ATTR {
    for (size_t v = 0; v < kVectors; ++v) {
      sum[v] = hn::MulAdd(hn::Set(kFloats, token.key[i]),
                          hn::Load(kFloats, from.values + i * from.stride + v * kLanes), sum[v]);
    }
  });
  Floats change[kVectors];
  for (size_t v = 0; v < kVectors; ++v) {
    const Floats miss = hn::NegMulAdd(hn::Add(sums[0][v], sums[1][v]),
                                      hn::Set(kFloats, token.decay * token.key_scale),
                                      LoadUpTo(value + v * kLanes, left - v * kLanes));
    change[v] = hn::Mul(miss, hn::Set(kFloats, token.rate * token.key_scale));
  }
  clear();
  const Floats decay = hn::Set(kFloats, token.decay);
  for_each_row([&](size_t i, auto& sum) HWY_ATTR {
    const Floats key = hn::Set(kFloats, token.key[i]);
    const Floats query = hn::Set(kFloats, token.query[i]);
    for (size_t v = 0; v < kVectors; ++v) {
      const Floats faded =
          hn::Mul(decay, hn::Load(kFloats, from.values + i * from.stride + v * kLanes));
      const Floats element = hn::MulAdd(key, change[v], faded);
      hn::Store(element, kFloats, to.values + i * to.stride + v * kLanes);
      sum[v] = hn::MulAdd(query, element, sum[v]);
    }
  });
  for (size_t v = 0; v < kVectors; ++v) {
    StoreUpTo(hn::Mul(hn::Add(sums[0][v], sums[1][v]), hn::Set(kFloats, token.query_scale)),
              out + v * kLanes, left - v * kLanes);
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

// 1 over the length of `x`. A sum of squares that has overflowed would make that 0.
float InverseLength(const float* x, size_t length, float epsilon) {
  Floats squares = hn::Zero(kFloats);
  for (size_t i = 0; i < length; i += kLanes) {
    const Floats next = LoadUpTo(x + i, length - i);
    squares = hn::MulAdd(next, next, squares);
  }
  const float sum = hn::ReduceSum(kFloats, squares);
  return std::isfinite(sum) ? 1 / std::sqrt(sum + epsilon) : NAN;
}

// A thread's scratch has a strip, and then the lane's tokens.
uint64_t DeltaScratch(const Command& command) {
  return RoundUp(command.dimension(BERTH_STATE, 1) * kStripWidth * sizeof(float) +
                     command.dimension(BERTH_STATE_POSITIONS, 1) * sizeof(DeltaToken),
                 kAlignment);
}

class DeltaHead {
 public:
  DeltaHead(const Call& call, size_t lane, size_t head, size_t thread)
      : call_(call),
        lane_(call, lane),
        head_(head),
        heads_(call.command.dimension(BERTH_STATE, 0)),
        depth_(call.command.dimension(BERTH_STATE, 1)),
        width_(call.command.dimension(BERTH_STATE, 2)),
        stride_(StateStride(call.command.tensor(BERTH_STATE))),
        strip_(
            reinterpret_cast<float*>(call.bindings.scratch + thread * DeltaScratch(call.command))),
        tokens_(reinterpret_cast<DeltaToken*>(strip_ + depth_ * kStripWidth)) {}

  void Run() {
    const auto key_heads = static_cast<size_t>(call_.command.attributes[BERTH_KEY_HEADS]);
    const auto epsilon = static_cast<float>(call_.command.attributes[BERTH_EPSILON]);
    for (size_t row = lane_.first_row(); row < lane_.end_row(); ++row) {
      if (lane_.Position(row) < 0) {
        std::fill_n(Out(row), width_, 0);
        continue;
      }
      last_row_ = row;
      const float* query = Input(row) + KeyHeadOf(call_.command, head_) * depth_;
      const float* key = query + key_heads * depth_;
      tokens_[row - lane_.first_row()] = {
          query,
          key,
          InverseLength(query, depth_, epsilon) / std::sqrt(static_cast<float>(depth_)),
          InverseLength(key, depth_, epsilon),
          call_.Find(BERTH_DELTA_DECAY)[row * heads_ + head_],
          call_.Find(BERTH_DELTA_RATE)[row * heads_ + head_]};
    }
    for (size_t column = 0; lane_.to != nullptr && column < width_; column += kStripWidth) {
      WithConstant<kStripVectors>(DivideRoundingUp(width_ - column, kLanes),
                                  [&](auto vectors) HWY_ATTR { RunStrip<vectors()>(column); });
    }
  }

 private:
  // The first token reads the source, and the last writes the destination. In between, the strip is
  // in scratch.
  template <size_t kVectors>
  HWY_NOINLINE void RunStrip(size_t column) const {
    const size_t offset = head_ * depth_ * stride_ + column;
    const Strip<float> destination = {lane_.to + offset, stride_};
    HWY_ALIGN const std::array<float, kStripWidth> zeros{};
    Strip<const float> from = {zeros.data(), 0};
    if (lane_.from != nullptr) from = {lane_.from + offset, stride_};
    const size_t values =
        RowLength(call_.command.tensor(BERTH_STATE_X)) - (heads_ - head_) * width_;
    for (size_t row = lane_.first_row(); row < lane_.end_row(); ++row) {
      if (lane_.Position(row) < 0) continue;
      if (lane_.Position(row) == 0) from = {zeros.data(), 0};
      const Strip<float> to = row == last_row_ ? destination : Strip<float>{strip_, kStripWidth};
      Advance<kVectors>(tokens_[row - lane_.first_row()], depth_, from, to,
                        Input(row) + values + column, Out(row) + column, width_ - column);
      from = {to.values, to.stride};
    }
    for (size_t i = 0; from.values != destination.values && i < depth_; ++i)
      std::copy_n(from.values + i * from.stride, kVectors * kLanes,
                  destination.values + i * stride_);
  }

  const float* Input(size_t row) const {
    return call_.Find(BERTH_STATE_X) + row * call_.command.dimension(BERTH_STATE_X, 1);
  }
  float* Out(size_t row) const {
    return call_.Find<float>(BERTH_DELTA_OUT) + (row * heads_ + head_) * width_;
  }

  const Call& call_;
  Lane lane_;
  size_t head_;
  size_t heads_;
  size_t depth_;
  size_t width_;
  size_t stride_;
  float* strip_;
  DeltaToken* tokens_;   // By row of the lane.
  size_t last_row_ = 0;  // That is not masked.
};

void ApplyDeltaRule(const Call& call) {
  const size_t heads = call.command.dimension(BERTH_STATE, 0);
  call.pool.Run(call.command.dimension(BERTH_STATE_POSITIONS, 0) * heads,
                [&](size_t task, size_t thread)
                    HWY_ATTR { DeltaHead(call, task / heads, task % heads, thread).Run(); });
}

// One channel's softmax so far.
struct Pooled {
  void Add(float score, float x) {
    const float higher = total == 0 ? score : std::max(highest, score);
    const float fading = total == 0 ? 0 : std::exp(highest - higher);
    const float weight = std::isfinite(score) ? std::exp(score - higher) : NAN;
    *this = {higher, total * fading + weight, sum * fading + weight * x};
  }

  float highest = 0;
  float total = 0;
  float sum = 0;
};

void Pool(const Call& call) {
  const size_t block_length = call.command.dimension(BERTH_BLOCKS_BIAS, 0);
  const size_t channels = call.command.dimension(BERTH_STATE_X, 1);
  const size_t width = call.command.dimension(BERTH_BLOCKS_OUT, 1);
  const size_t halves = channels / width;
  const size_t stride = StateStride(call.command.tensor(BERTH_STATE));
  const auto scan = [&](const Lane& lane, size_t channel) {
    std::array<Pooled, 2> pooled;
    for (size_t half = 0; lane.from != nullptr && half < halves; ++half) {
      const float* from = lane.from + half * width + channel;
      pooled[half] = {from[0], from[stride], from[2 * stride]};
    }
    for (size_t row = lane.first_row(); row < lane.end_row(); ++row) {
      float& out = call.Find<float>(BERTH_BLOCKS_OUT)[row * width + channel] = 0;
      if (lane.Position(row) < 0) continue;
      const size_t offset = lane.Position(row) % block_length;
      if (offset == 0) pooled = {Pooled(), lane.Position(row) > 0 ? pooled[0] : Pooled()};
      for (size_t half = 0, at = channel; half < halves; ++half, at += width) {
        pooled[half].Add(call.Find(BERTH_BLOCKS_SCORES)[row * channels + at] +
                             call.Find(BERTH_BLOCKS_BIAS)[offset * channels + at],
                         call.Find(BERTH_STATE_X)[row * channels + at]);
      }
      if (offset + 1 == block_length) out = pooled[halves - 1].sum / pooled[halves - 1].total;
    }
    for (size_t half = 0; lane.to != nullptr && half < halves; ++half) {
      float* to = lane.to + half * width + channel;
      to[0] = pooled[half].highest;
      to[stride] = pooled[half].total;
      to[2 * stride] = pooled[half].sum;
    }
  };
  ForEachStretch(call, width, [&](const Lane& lane, size_t first, size_t end) {
    for (size_t channel = first; channel < end; ++channel) scan(lane, channel);
  });
}

}  // namespace
}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace berth::cpu {

HWY_EXPORT(Convolve);
HWY_EXPORT(ApplyDeltaRule);
HWY_EXPORT(DeltaScratch);
HWY_EXPORT(Pool);

void CausalConvolution(const Call& call) { HWY_DYNAMIC_DISPATCH(Convolve)(call); }

void DeltaRule(const Call& call) { HWY_DYNAMIC_DISPATCH(ApplyDeltaRule)(call); }

uint64_t DeltaRuleScratchBytes(const Command& command, size_t threads) {
  return HWY_DYNAMIC_DISPATCH(DeltaScratch)(command) * threads;
}

void PoolBlocks(const Call& call) { HWY_DYNAMIC_DISPATCH(Pool)(call); }

}  // namespace berth::cpu
#endif  // HWY_ONCE
