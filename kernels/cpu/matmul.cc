// The matmuls, plain, gated, grouped and of experts: splits the work into tiles, and finishes their
// sums.

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "kernels/cpu/batches.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/ops.h"
#include "kernels/tensor.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matmul.cc"
#include "hwy/foreach_target.h"
// The headers that are compiled for each instruction set come after that one.
#include "kernels/cpu/activations-inl.h"
#include "kernels/cpu/quantized_tiles-inl.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {
namespace {

// How far ahead a panel that is read only once is prefetched.
constexpr size_t kStreamDistance = 4096;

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

// Takes the sums of some rows, for the `count` columns of a panel from `column` on.
HWY_INLINE void FinishColumns(const Product& product, uint32_t activation, const float* sums,
                              std::span<const uint32_t> rows, size_t column, size_t count) {
  const Product own = product;  // Else each store could change it.
  for (size_t row = 0; row < rows.size(); ++row) {
    HWY_UNROLL(2)
    for (size_t lane = 0; lane < count; lane += kLanes) {
      const size_t left = count - lane;
      const size_t at = rows[row] * own.width + column + lane;
      const Floats bias =
          own.bias != nullptr ? LoadUpTo(own.bias + column + lane, left) : hn::Zero(kFloats);
      Floats result = hn::Add(hn::Load(kFloats, sums + row * kPanelRows + lane), bias);
      result = Activate(activation, result);
      if (own.factor != nullptr) result = hn::Mul(result, LoadUpTo(own.factor + at, left));
      if (own.addend != nullptr) result = hn::Add(result, LoadUpTo(own.addend + at, left));
      StoreUpTo(result, own.out + at, left);
    }
  }
}

// The commonest cases get loops of their own, with no choices left in them.
HWY_NOINLINE void Finish(const Product& product, const float* sums, std::span<const uint32_t> rows,
                         size_t column) {
  const size_t count = std::min(kPanelRows, product.width - column);
  if (count == kPanelRows && product.activation == BERTH_ACTIVATION_NONE) {
    FinishColumns(product, BERTH_ACTIVATION_NONE, sums, rows, column, kPanelRows);
  } else if (count == kPanelRows && product.activation == BERTH_ACTIVATION_SILU) {
    FinishColumns(product, BERTH_ACTIVATION_SILU, sums, rows, column, kPanelRows);
  } else {
    FinishColumns(product, product.activation, sums, rows, column, count);
  }
}

// A row's columns are far from the next row's, where no hardware prefetcher looks.
HWY_INLINE void PrefetchColumns(const Product& product, std::span<const uint32_t> rows,
                                size_t column) {
  for (const size_t row : rows) {
    for (size_t lane = 0; lane < kPanelRows; lane += kCacheLine / sizeof(float)) {
      const size_t at = row * product.width + std::min(column + lane, product.width - 1);
      __builtin_prefetch(product.out + at, /*rw=*/1);
      if (product.addend != nullptr) __builtin_prefetch(product.addend + at);
    }
  }
}

template <typename Tile>
concept Unpacks = requires { Tile::Unpack(nullptr, nullptr); };

// Has the activations of one command in scratch, as [batch][tile][block][row].
template <typename Tile>
class Multiplier {
 public:
  Multiplier(const Call& call, const Batches& batches)
      : batches_(batches),
        blocks_(
            DivideRoundingUp<size_t>(RowLength(call.command.tensor(1)), Tile::kFormat.elements)),
        prepared_(reinterpret_cast<Tile::Activations*>(batches.scratch)) {
    const size_t depth = RowLength(call.command.tensor(1));
    // A dense command is one batch, with a task for each tile. Others have a task for each batch.
    const bool is_dense = batches.all.size() == 1;
    call.pool.Run(is_dense ? Tiles(batches.all[0]) : batches.all.size(),
                  [&](size_t task, size_t /*thread*/) HWY_ATTR {
                    const Batch& batch = batches.all[is_dense ? 0 : task];
                    for (size_t tile = is_dense ? task : 0;
                         tile < (is_dense ? task + 1 : Tiles(batch)); ++tile) {
                      const std::span rows = RowsOf(batch, tile);
                      for (size_t i = 0; i < rows.size(); ++i) {
                        Tile::Prepare(call.Find(1) + rows[i] / batches.rows_per_input * depth,
                                      depth, PreparedFor(rows) + i, rows.size());
                      }
                    }
                  });
  }

  void MultiplyPanel(const Product& product, const Batch& batch, size_t panel,
                     size_t thread) const {
    constexpr size_t kBlockBytes = kPanelRows * Tile::kFormat.bytes();
    constexpr size_t kBlockLines = DivideRoundingUp(kBlockBytes, kCacheLine);
    const size_t tiles = Tiles(batch);
    const size_t panel_bytes = blocks_ * kBlockBytes;
    const std::byte* weights =
        product.weights + batch.slot * batches_.slot_bytes + panel * panel_bytes;
    // With several tiles, each one fetches a share of the next panel.
    const std::byte* ahead = weights + (tiles > 1 ? panel_bytes : kStreamDistance);
    size_t lines_left = kBlockLines;
    const size_t lines_per_tile = DivideRoundingUp(kBlockLines, tiles);

    std::byte* const unpacked = batches_.panels + thread * batches_.panel_room;
    const bool is_unpacked = batch.count >= std::max(kLeastRowsToUnpack, 4 * Tile::kTileRows) &&
                             Unpack(weights, unpacked);

    for (size_t tile = 0; tile < tiles; ++tile) {
      const std::span rows = RowsOf(batch, tile);
      const size_t lines = std::min(lines_left, lines_per_tile);
      HWY_ALIGN std::array<float, Tile::kTileRows * kPanelRows> sums;
      PrefetchColumns(product, rows, panel * kPanelRows);
      WithConstant<Tile::kTileRows>(rows.size(), [&](auto count) HWY_ATTR {
        if constexpr (Unpacks<Tile>) {
          if (count() == Tile::kTileRows && is_unpacked) {
            return Tile::template Multiply<Tile::kTileRows>(
                reinterpret_cast<const Tile::Unpacked*>(unpacked), PreparedFor(rows), blocks_,
                {ahead, lines}, sums.data());
          }
        }
        Tile::template Multiply<count()>(weights, PreparedFor(rows), blocks_, {ahead, lines},
                                         sums.data());
      });
      Finish(product, sums.data(), rows, panel * kPanelRows);
      ahead += lines * blocks_ * kCacheLine;
      lines_left -= lines;
    }
  }

 private:
  // Returns false for a type that gains nothing by it.
  HWY_NOINLINE bool Unpack(const std::byte* weights, std::byte* room) const {
    if constexpr (Unpacks<Tile>) {
      static_assert(sizeof(typename Tile::Unpacked) <= kGroup * kMostPanelRows * 9 / 4);
      auto* out = reinterpret_cast<Tile::Unpacked*>(room);
      for (size_t block = 0; block < blocks_; ++block) {
        Tile::Unpack(weights + block * BlockSize<std::byte>(Tile::kFormat),
                     out + block * BlockSize<typename Tile::Unpacked>(Tile::kFormat));
      }
    }
    return Unpacks<Tile>;
  }

  static size_t Tiles(const Batch& batch) {
    return DivideRoundingUp<size_t>(batch.count, Tile::kTileRows);
  }

  std::span<const uint32_t> RowsOf(const Batch& batch, size_t tile) const {
    const size_t done = tile * Tile::kTileRows;
    return batches_.rows.subspan(batch.first + done, std::min(Tile::kTileRows, batch.count - done));
  }

  Tile::Activations* PreparedFor(std::span<const uint32_t> rows) const {
    return prepared_ + (rows.data() - batches_.rows.data()) * blocks_;
  }

  const Batches& batches_;
  size_t blocks_;
  Tile::Activations* prepared_;
};

// Computes the products in turn, panel by panel. They share x and their shape.
template <typename Tile>
void MultiplyAll(const Call& call, std::span<const Product> products) {
  const Batches batches = FormBatches(call);
  const Multiplier<Tile> multiplier(call, batches);
  const size_t panels = DivideRoundingUp(products[0].width, kPanelRows);
  call.pool.Run(batches.all.size() * panels, [&](size_t task, size_t thread) HWY_ATTR {
    for (const Product& product : products)
      multiplier.MultiplyPanel(product, batches.all[task / panels], task % panels, thread);
  });
}

// One product, or for a gated op two.
std::span<const Product> ProductsOf(const Call& call, std::array<Product, 2>& products) {
  static_assert(+BERTH_GATED_GATE == BERTH_MATMUL_WEIGHT &&
                +BERTH_GATED_GATE_BIAS == BERTH_MATMUL_BIAS);
  const Command& command = call.command;
  if (command.op == BERTH_OP_GROUPED_MATMUL) {
    products[0] = {.weights = call.Find<const std::byte>(BERTH_GROUPED_WEIGHT),
                   .out = call.Find<float>(BERTH_GROUPED_OUT),
                   .width = command.dimension(BERTH_GROUPED_OUT, 2)};
    return {products.data(), 1};
  }
  const bool is_dense = !IsExpertOp(command.op);
  products[0] = {
      .weights = call.Find<const std::byte>(is_dense ? +BERTH_MATMUL_WEIGHT : BERTH_EXPERT_WEIGHT),
      .bias = is_dense ? call.Find(BERTH_MATMUL_BIAS) : nullptr,
      .addend = command.op == BERTH_OP_MATMUL ? call.Find(BERTH_MATMUL_RESIDUAL) : nullptr,
      .activation = command.attributes.empty() ? 0 : static_cast<uint32_t>(command.attributes[0]),
      .out = call.Find<float>(command.operands.size() - 1),
      .width = RowLength(command.operands.back().tensor)};
  if (command.op == BERTH_OP_MATMUL || command.op == BERTH_OP_EXPERT_MATMUL)
    return {products.data(), 1};
  products[1] = {
      .weights = call.Find<const std::byte>(is_dense ? +BERTH_GATED_UP : BERTH_EXPERT_GATED_UP),
      .bias = is_dense ? call.Find(BERTH_GATED_UP_BIAS) : nullptr,
      .factor = products[0].out,
      .out = products[0].out,
      .width = products[0].width};
  return products;
}

}  // namespace

void Multiply(const Call& call) {
  std::array<Product, 2> room;
  const std::span<const Product> products = ProductsOf(call, room);
  switch (KernelType(call.command)) {
    case BERTH_TYPE_Q8_0:
      return MultiplyAll<Q8Tile>(call, products);
    case BERTH_TYPE_Q4_0:
      return MultiplyAll<ByteTile<BERTH_TYPE_Q4_0>>(call, products);
    case BERTH_TYPE_Q4_1:
      return MultiplyAll<LevelTile<BERTH_TYPE_Q4_1>>(call, products);
    case BERTH_TYPE_Q5_0:
      return MultiplyAll<LevelTile<BERTH_TYPE_Q5_0>>(call, products);
    case BERTH_TYPE_Q5_1:
      return MultiplyAll<LevelTile<BERTH_TYPE_Q5_1>>(call, products);
    case BERTH_TYPE_Q4_K:
      return MultiplyAll<LevelTile<BERTH_TYPE_Q4_K>>(call, products);
    case BERTH_TYPE_Q5_K:
      return MultiplyAll<LevelTile<BERTH_TYPE_Q5_K>>(call, products);
    case BERTH_TYPE_Q6_K:
      return MultiplyAll<LevelTile<BERTH_TYPE_Q6_K>>(call, products);
    case BERTH_TYPE_F16:
      return MultiplyAll<FloatTile<BERTH_TYPE_F16>>(call, products);
    case BERTH_TYPE_BF16:
      return MultiplyAll<BrainTile>(call, products);
    default:
      return MultiplyAll<FloatTile<BERTH_TYPE_F32>>(call, products);
  }
}

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace berth::cpu {

HWY_EXPORT(Multiply);

void Matmul(const Call& call) { HWY_DYNAMIC_DISPATCH(Multiply)(call); }

}  // namespace berth::cpu
#endif  // HWY_ONCE
