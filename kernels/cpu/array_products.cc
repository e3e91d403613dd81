// batch_matmul and dense_attention. Both of their factors come from data, so a task first packs
// one of them into panels.

#include <algorithm>
#include <array>

#include "kernels/cpu/general_ops.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/panel_product.h"
#include "kernels/cpu/vector_loops.h"

namespace berth::cpu {
namespace {

constexpr size_t kBlockRows = 4 * kProductRows;

// A matrix in row-major order, whose rows may have gaps between them.
template <typename T>
struct Rows {
  T* operator[](size_t row) const { return first + row * stride; }

  T* first;
  size_t stride;
};

// The right factor of a product, in panels.
class Panels {
 public:
  static uint64_t FloatsFor(uint64_t depth, uint64_t columns) {
    return depth * RoundUp(columns, kMostPanelRows);
  }

  Panels(float* room, size_t depth, size_t columns)
      : room_(room), depth_(depth), columns_(columns), width_(CurrentInstructionSet().panel_rows) {}

  // Each row of `x` becomes a row, from `first_row` on.
  void SetRows(size_t first_row, Rows<const float> x, size_t count) const {
    for (size_t column = 0; column < columns_; column += width_) {
      for (size_t row = 0; row < count; ++row) {
        std::copy_n(x[row] + column, std::min(width_, columns_ - column),
                    room_ + column * depth_ + (first_row + row) * width_);
      }
    }
  }

  // Each row of `x` becomes a column, from `first_column` on.
  void SetColumns(size_t first_column, Rows<const float> x, size_t count) const {
    for (size_t done = 0; done < count;) {
      const size_t lane = (first_column + done) % width_;
      const size_t length = std::min(count - done, width_ - lane);
      VectorLoops::Current().transpose(x[done], static_cast<ptrdiff_t>(x.stride), length, depth_,
                                       room_ + (first_column + done - lane) * depth_ + lane,
                                       static_cast<ptrdiff_t>(width_));
      done += length;
    }
  }

  // What an earlier command left past the last column could be denormals, which are slow.
  void ClearPadding() const {
    const size_t used = columns_ % width_;
    for (size_t row = 0; used > 0 && row < depth_; ++row)
      std::fill_n(room_ + (columns_ - used) * depth_ + row * width_ + used, width_ - used, 0);
  }

  // out = left * this, for up to kBlockRows rows.
  void Multiply(Rows<const float> left, size_t rows, Rows<float> out) const {
    std::array<const std::byte*, kBlockRows> sources;
    for (size_t row = 0; row < rows; ++row)
      sources[row] = reinterpret_cast<const std::byte*>(left[row]);
    for (size_t column = 0; column < columns_; column += width_) {
      cpu::Multiply({.sources = sources.data(),
                     .rows = rows,
                     .words = depth_,
                     .panel = reinterpret_cast<const std::byte*>(room_ + column * depth_),
                     .end_column = std::min(width_, columns_ - column),
                     .out = out.first + column,
                     .stride = out.stride});
    }
  }

 private:
  float* room_;
  size_t depth_;
  size_t columns_;
  size_t width_;
};

constexpr size_t kBlockColumns = 256;

struct MatmulScratch {
  MatmulScratch(const Command& command, ScratchCutter& cutter)
      : packed(cutter),
        panels(cutter.ForEachThread<float>(
            Panels::FloatsFor(command.dimension(BERTH_BATCH_A, 2),
                              std::min(kBlockColumns, command.dimension(BERTH_BATCH_OUT, 2))))) {}

  PreparedItems packed;
  ScratchCutter::PerThread<float> panels;
};

class Attender {
 public:
  Attender(const Command& command, ScratchCutter& cutter)
      : queries_(command.dimension(BERTH_DENSE_QUERIES, 1)),
        heads_(command.dimension(BERTH_DENSE_QUERIES, 2)),
        keys_(command.dimension(BERTH_DENSE_KEYS, 1)),
        key_width_(command.dimension(BERTH_DENSE_KEYS, 3)),
        value_width_(command.dimension(BERTH_DENSE_VALUES, 3)),
        // An odd number of cache lines keeps the rows out of each other's cache sets.
        score_stride_(RoundUp(keys_, size_t{32}) + 16),
        packed_(cutter),
        key_panels_(cutter.ForEachThread<float>(Panels::FloatsFor(key_width_, keys_))),
        value_panels_(cutter.ForEachThread<float>(Panels::FloatsFor(keys_, value_width_))),
        scores_(cutter.ForEachThread<float>(kBlockRows * score_stride_)) {}

  void Run(const Call& call) const {
    const size_t blocks = DivideRoundingUp(queries_, kBlockRows);
    packed_.Forget(call.pool.threads());
    call.pool.Run(call.rows * heads_ * blocks, [&](size_t task, size_t thread) {
      const size_t block = task % blocks;
      RunBlock(call, {.lane = task / blocks / heads_,
                      .head = task / blocks % heads_,
                      .first = queries_ * block / blocks,
                      .rows = queries_ * (block + 1) / blocks - queries_ * block / blocks,
                      .thread = thread});
    });
  }

 private:
  // Some queries of one head.
  struct Block {
    size_t lane;
    size_t head;
    size_t first;
    size_t rows;
    size_t thread;
  };

  template <typename T>
  Rows<T> RowsOf(const Call& call, size_t operand, const Block& block, size_t first) const {
    const size_t width = call.command.dimension(operand, 3);
    const size_t row = block.lane * call.command.dimension(operand, 1) + first;
    return {call.Find<T>(operand) + (row * heads_ + block.head) * width, heads_ * width};
  }

  // Calls `visit(key, position, count)` for each run of keys that are not masked. Positions count
  // only such keys, so padding changes no result. Returns how many there are.
  template <typename Visit>
  size_t ForEachLiveRun(const Call& call, size_t lane, const Visit& visit) const {
    const auto* mask = call.Find<const int32_t>(BERTH_DENSE_MASK);
    size_t live = 0;
    for (size_t key = 0; key < keys_; ++key) {
      size_t end = mask != nullptr ? key : keys_;
      while (end < keys_ && mask[lane * keys_ + end] != 0) ++end;
      if (end > key) visit(key, live, end - key);
      live += end - key;
      key = end;
    }
    return live;
  }

  void RunBlock(const Call& call, const Block& block) const {
    const size_t live = ForEachLiveRun(call, block.lane, [](size_t, size_t, size_t) {});
    const Panels keys(key_panels_[block.thread], key_width_, live);
    const Panels values(value_panels_[block.thread], live, value_width_);
    if (packed_.Changes(block.thread, block.lane * heads_ + block.head)) {
      keys.ClearPadding();
      values.ClearPadding();
      ForEachLiveRun(call, block.lane, [&](size_t key, size_t position, size_t count) {
        keys.SetColumns(position, RowsOf<const float>(call, BERTH_DENSE_KEYS, block, key), count);
        values.SetRows(position, RowsOf<const float>(call, BERTH_DENSE_VALUES, block, key), count);
      });
    }
    const Rows<float> scores = {scores_[block.thread], score_stride_};
    keys.Multiply(RowsOf<const float>(call, BERTH_DENSE_QUERIES, block, block.first), block.rows,
                  scores);
    const auto softmax = VectorLoops::Current().softmax;
    const auto scale = static_cast<float>(call.command.attributes[0]);
    const bool has_bias = call.command.has(BERTH_DENSE_BIAS);
    std::array<bool, kBlockRows> has_weight;
    for (size_t row = 0; row < block.rows; ++row) {
      if (has_bias) AddBias(call, block, row, scale, scores[row]);
      has_weight[row] = softmax(scores[row], live, has_bias ? 1 : scale, false, scores[row]);
    }
    const Rows<float> out = RowsOf<float>(call, BERTH_DENSE_OUT, block, block.first);
    values.Multiply({scores.first, scores.stride}, block.rows, out);
    for (size_t row = 0; row < block.rows; ++row) {
      if (!has_weight[row]) std::fill_n(out[row], value_width_, 0);
    }
  }

  void AddBias(const Call& call, const Block& block, size_t row, float scale,
               float* __restrict scores) const {
    size_t bias_row = 0;
    for (size_t axis = 0; const size_t index : {block.lane, block.head, block.first + row}) {
      const size_t extent = call.command.dimension(BERTH_DENSE_BIAS, axis++);
      bias_row = bias_row * extent + (extent > 1 ? index : 0);
    }
    const float* bias = call.Find(BERTH_DENSE_BIAS) + bias_row * keys_;
    ForEachLiveRun(call, block.lane, [&](size_t key, size_t position, size_t count) {
      for (size_t i = 0; i < count; ++i)
        scores[position + i] = scores[position + i] * scale + bias[key + i];
    });
  }

  size_t queries_;
  size_t heads_;
  size_t keys_;
  size_t key_width_;
  size_t value_width_;
  size_t score_stride_;
  PreparedItems packed_;
  ScratchCutter::PerThread<float> key_panels_;
  ScratchCutter::PerThread<float> value_panels_;
  ScratchCutter::PerThread<float> scores_;
};

}  // namespace

uint64_t BatchMatmulScratchBytes(const Command& command, size_t threads) {
  return BytesOf<MatmulScratch>(command, threads);
}

void BatchMatmul(const Call& call) {
  const Command& command = call.command;
  ScratchCutter cutter(call);
  const MatmulScratch scratch(command, cutter);
  const size_t rows = command.dimension(BERTH_BATCH_A, 1);
  const size_t depth = command.dimension(BERTH_BATCH_A, 2);
  const size_t columns = command.dimension(BERTH_BATCH_OUT, 2);
  const size_t row_blocks = DivideRoundingUp(rows, kBlockRows);
  const size_t column_blocks = DivideRoundingUp(columns, kBlockColumns);
  scratch.packed.Forget(call.pool.threads());
  call.pool.Run(call.rows * column_blocks * row_blocks, [&](size_t task, size_t thread) {
    const size_t batch = task / row_blocks / column_blocks;
    const size_t row = task % row_blocks * kBlockRows;
    const size_t column = task / row_blocks % column_blocks * kBlockColumns;
    const size_t width = std::min(kBlockColumns, columns - column);
    const size_t b_batch = batch % command.dimension(BERTH_BATCH_B, 0);
    const Panels panels(scratch.panels[thread], depth, width);
    if (scratch.packed.Changes(thread, b_batch * columns + column)) {
      const float* b = call.Find(BERTH_BATCH_B) + b_batch * depth * columns;
      panels.ClearPadding();
      if (command.attributes[0] != 0) {
        panels.SetColumns(0, {b + column * depth, depth}, width);
      } else {
        panels.SetRows(0, {b + column, columns}, depth);
      }
    }
    const size_t a_row = batch % command.dimension(BERTH_BATCH_A, 0) * rows + row;
    panels.Multiply(
        {call.Find(BERTH_BATCH_A) + a_row * depth, depth}, std::min(kBlockRows, rows - row),
        {call.Find<float>(BERTH_BATCH_OUT) + (batch * rows + row) * columns + column, columns});
  });
}

uint64_t DenseAttentionScratchBytes(const Command& command, size_t threads) {
  return BytesOf<Attender>(command, threads);
}

void DenseAttention(const Call& call) {
  ScratchCutter cutter(call);
  Attender(call.command, cutter).Run(call);
}

}  // namespace berth::cpu
