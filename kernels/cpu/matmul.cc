// matmul and gated_matmul: splits the work into tiles, and finishes their sums.

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "kernels/cpu/ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matmul.cc"
#include "hwy/foreach_target.h"
// The headers that are compiled for each instruction set come after that one.
#include "kernels/cpu/tiles-inl.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {
namespace {

// How far ahead a panel that is read only once is prefetched.
constexpr size_t kStreamDistance = 4096;

// x / (1 + e^-z).
HWY_INLINE Floats TimesSigmoid(Floats x, Floats z) {
  const Floats limit = hn::Set(kFloats, 60);
  return hn::Div(x,
                 hn::Add(hn::Set(kFloats, 1), Exp(hn::Clamp(hn::Neg(z), hn::Neg(limit), limit))));
}

// Through formula 7.1.26 of Abramowitz and Stegun, which gives erfc to 1.5e-7.
HWY_INLINE Floats GeluErf(Floats x) {
  const Floats one = hn::Set(kFloats, 1);
  const Floats z = hn::Min(hn::Mul(hn::Abs(x), hn::Set(kFloats, 0.70710678F)), hn::Set(kFloats, 7));
  const Floats t = hn::Div(one, hn::MulAdd(z, hn::Set(kFloats, 0.3275911F), one));
  Floats series = hn::Set(kFloats, 1.061405429F);
  for (const float term : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0.0F}) {
    series = hn::MulAdd(series, t, hn::Set(kFloats, term));
  }
  const Floats tail = hn::Mul(hn::Mul(series, Exp(hn::Neg(hn::Mul(z, z)))), hn::Set(kFloats, 0.5F));
  return hn::Mul(x, hn::IfNegativeThenElse(x, tail, hn::Sub(one, tail)));
}

HWY_INLINE Floats Activate(uint32_t activation, Floats x) {
  switch (activation) {
    case BERTH_ACTIVATION_SILU:
      return TimesSigmoid(x, x);
    case BERTH_ACTIVATION_GELU_TANH:
      // (1 + tanh(u)) / 2 is sigmoid(2u).
      return TimesSigmoid(x, hn::Mul(x, hn::MulAdd(hn::Mul(x, x), hn::Set(kFloats, 0.0713548163F),
                                                   hn::Set(kFloats, 1.59576912F))));
    case BERTH_ACTIVATION_GELU_ERF:
      return GeluErf(x);
    case BERTH_ACTIVATION_RELU:
      return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(kFloats)), x);
    default:
      return x;
  }
}

// out = activation(x * transpose(weights) + bias) * factor + addend.
struct Product {
  const std::byte* weights;
  const float* bias;  // These three may be null.
  const float* factor;
  const float* addend;
  uint32_t activation;
  float* out;
  size_t width;  // Of `out`.
};

// Takes the sums of `rows` rows from `first_row` on, for the panel at `column`.
HWY_INLINE void Finish(const Product product, const float* sums, size_t first_row, size_t rows,
                       size_t column) {
  for (size_t lane = 0; lane < kPanelRows && column + lane < product.width; lane += kLanes) {
    const size_t left = product.width - column - lane;
    const Floats bias =
        product.bias != nullptr ? LoadUpTo(product.bias + column + lane, left) : hn::Zero(kFloats);
    for (size_t row = 0; row < rows; ++row) {
      const size_t at = (first_row + row) * product.width + column + lane;
      Floats result = hn::Add(hn::Load(kFloats, sums + row * kPanelRows + lane), bias);
      result = Activate(product.activation, result);
      if (product.factor != nullptr) result = hn::Mul(result, LoadUpTo(product.factor + at, left));
      if (product.addend != nullptr) result = hn::Add(result, LoadUpTo(product.addend + at, left));
      StoreUpTo(result, product.out + at, left);
    }
  }
}

// A row's columns are far from the next row's, where no hardware prefetcher looks.
HWY_INLINE void PrefetchColumns(const Product& product, size_t first_row, size_t rows,
                                size_t column) {
  for (size_t row = first_row; row < first_row + rows; ++row) {
    for (size_t lane = 0; lane < kPanelRows; lane += kCacheLine / sizeof(float)) {
      const size_t at = row * product.width + std::min(column + lane, product.width - 1);
      __builtin_prefetch(product.out + at, /*rw=*/1);
      if (product.addend != nullptr) __builtin_prefetch(product.addend + at);
    }
  }
}

// The activations of one command, prepared in scratch as [tile][block][row].
template <typename Tile>
class Multiplier {
 public:
  Multiplier(const Call& call, const float* x, size_t depth)
      : rows_(call.rows),
        tiles_(DivideRoundingUp(rows_, Tile::kTileRows)),
        blocks_(DivideRoundingUp(depth, Tile::kFormat.elements)),
        prepared_(reinterpret_cast<Tile::Activations*>(call.bindings.scratch)) {
    call.pool.Run(tiles_, [&](size_t tile, size_t /*thread*/) HWY_ATTR {
      const size_t first = FirstRow(tile);
      const size_t count = FirstRow(tile + 1) - first;
      for (size_t row = 0; row < count; ++row) {
        Tile::Prepare(x + (first + row) * depth, depth, prepared_ + first * blocks_ + row, count);
      }
    });
  }

  void MultiplyPanel(const Product& product, size_t panel) const {
    constexpr size_t kBlockBytes = kPanelRows * Tile::kFormat.bytes();
    constexpr size_t kBlockLines = DivideRoundingUp(kBlockBytes, kCacheLine);
    const size_t panel_bytes = blocks_ * kBlockBytes;
    const std::byte* weights = product.weights + panel * panel_bytes;
    // With several tiles, each one fetches a share of the next panel.
    const std::byte* ahead = weights + (tiles_ > 1 ? panel_bytes : kStreamDistance);
    size_t lines_left = kBlockLines;
    const size_t lines_per_tile = DivideRoundingUp(kBlockLines, tiles_);

    for (size_t tile = 0; tile < tiles_; ++tile) {
      const size_t first = FirstRow(tile);
      const size_t count = FirstRow(tile + 1) - first;
      const size_t lines = std::min(lines_left, lines_per_tile);
      HWY_ALIGN std::array<float, Tile::kTileRows * kPanelRows> sums;
      PrefetchColumns(product, first, count, panel * kPanelRows);
      WithConstant<Tile::kTileRows>(count, [&](auto rows) HWY_ATTR {
        Tile::template Multiply<rows()>(weights, prepared_ + first * blocks_, blocks_,
                                        {ahead, lines}, sums.data());
      });
      Finish(product, sums.data(), first, count, panel * kPanelRows);
      ahead += lines * blocks_ * kCacheLine;
      lines_left -= lines;
    }
  }

 private:
  size_t FirstRow(size_t tile) const { return std::min(tile * Tile::kTileRows, rows_); }

  size_t rows_;
  size_t tiles_;
  size_t blocks_;
  Tile::Activations* prepared_;
};

// Computes the products in turn, panel by panel. They share x and their shape.
template <typename Tile>
void MultiplyAll(const Call& call, std::span<const Product> products) {
  const Multiplier<Tile> multiplier(call, call.Find(BERTH_MATMUL_X),
                                    call.command.dimension(BERTH_MATMUL_X, 1));
  call.pool.Run(DivideRoundingUp(products[0].width, kPanelRows),
                [&](size_t panel, size_t /*thread*/) HWY_ATTR {
                  for (const Product& product : products) multiplier.MultiplyPanel(product, panel);
                });
}

}  // namespace

void Multiply(const Call& call) {
  static_assert(+BERTH_GATED_X == BERTH_MATMUL_X && +BERTH_GATED_GATE == BERTH_MATMUL_WEIGHT &&
                +BERTH_GATED_GATE_BIAS == BERTH_MATMUL_BIAS);
  const bool gated = call.command.op == BERTH_OP_GATED_MATMUL;
  std::array<Product, 2> products;
  products[0] = {.weights = call.Find<const std::byte>(BERTH_MATMUL_WEIGHT),
                 .bias = call.Find(BERTH_MATMUL_BIAS),
                 .addend = gated ? nullptr : call.Find(BERTH_MATMUL_RESIDUAL),
                 .activation = static_cast<uint32_t>(call.command.attributes[0]),
                 .out = call.Find<float>(call.command.operands.size() - 1),
                 .width = call.command.dimension(BERTH_MATMUL_WEIGHT, 0)};
  if (gated) {
    products[1] = {.weights = call.Find<const std::byte>(BERTH_GATED_UP),
                   .bias = call.Find(BERTH_GATED_UP_BIAS),
                   .factor = products[0].out,
                   .out = products[0].out,
                   .width = products[0].width};
  }
  const std::span<const Product> used(products.data(), gated ? 2 : 1);
  switch (call.command.tensor(BERTH_MATMUL_WEIGHT).type) {
    case BERTH_TYPE_Q8_0:
      return MultiplyAll<QuantizedTile<BERTH_TYPE_Q8_0>>(call, used);
    case BERTH_TYPE_Q4_0:
      return MultiplyAll<QuantizedTile<BERTH_TYPE_Q4_0>>(call, used);
    case BERTH_TYPE_BF16:
      return MultiplyAll<BrainTile>(call, used);
    default:
      return MultiplyAll<FloatTile<BERTH_TYPE_F32>>(call, used);
  }
}

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace berth::cpu {

HWY_EXPORT(Multiply);

void Matmul(const Call& call) { HWY_DYNAMIC_DISPATCH(Multiply)(call); }

uint64_t MatmulScratchBytes(const Command& command) {
  // No form of prepared activations is larger than the floats that it came from.
  const size_t block = BlockFormatOf(command.tensor(BERTH_MATMUL_WEIGHT).type).elements;
  return command.dimension(BERTH_MATMUL_X, 0) *
         RoundUp(command.dimension(BERTH_MATMUL_X, 1), block) * sizeof(float);
}

}  // namespace berth::cpu
#endif  // HWY_ONCE
