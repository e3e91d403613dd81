// A matmul of few rows, which memory bounds. A thread sums one split of one row of weights, for up
// to kMatvecRows rows of activations.

struct InputRows {
  Address at[4];
};

FUNCTION Quad AddMatvecBlock(bool is_fast, uint rows, Quad sums, Address weights, InputRows x,
                             uint index) {
  uint depth = NUMBER(kDepth);
  if (!IsQuantized(kType)) {
    UNROLL for (uint i = 0u; i < 2u; ++i) {
      // Past the end, the activations are zeros.
      Unit unit = LoadUnit(kType, weights, Min(2u * index + i, Whole(depth, 16u) - 1u));
      UNROLL for (uint j = 0u; j < 16u; ++j) {
        if (j / 4u >= rows) continue;
        Quad inputs = LoadQuadOf(x.at[j / 4u], 32u * index + 16u * i + j % 4u * 4u, depth);
        sums[j / 4u] = AddDot(sums[j / 4u], unit.values[j % 4u], inputs);
      }
    }
    return sums;
  }
  Block own = LoadBlock(kType, weights, depth, index);
  UNROLL for (uint row = 0u; row < kMatvecRows; ++row) {
    if (row >= rows) continue;
    Block inputs = LoadInputs(x.at[row], index);
    int first = AddByteDot(is_fast, 0, own.levels[0], inputs.levels[0]);
    int second = AddByteDot(is_fast, kType == kQ6K ? 0 : first, own.levels[1], inputs.levels[1]);
    sums[row] = AddBlock(sums[row], kType == kQ6K ? first : second, second, own, inputs);
  }
  return sums;
}

// `rows` is a constant.
FUNCTION Quad SumSplit(bool is_fast, uint rows, Address weights, InputRows x, uint split) {
  uint index = split * SplitBlocks(NUMBER(kDepth));
  uint end = Min(index + SplitBlocks(NUMBER(kDepth)), DepthBlocks());
  Quad sums = Splat(0.0f);
  // One row has too little arithmetic to hide a load, so several blocks are loaded at once.
  for (; is_fast && rows == 1u && index + 4u <= end; index += 4u) {
    UNROLL for (uint i = 0u; i < 4u; ++i) sums =
        AddMatvecBlock(is_fast, rows, sums, weights, x, index + i);
  }
  for (; index < end; ++index) sums = AddMatvecBlock(is_fast, rows, sums, weights, x, index);
  return sums;
}

FUNCTION void MultiplyFewRows(bool is_fast) {
  // Rows vary fastest, so that they find each other's weights in the cache. Each of an expert op's
  // has weights of its own.
  uint together = IsDense() ? kMatvecRows : 1u;
  uint batches = Whole(NUMBER(kRows) * NUMBER(kChoiceCount), together);
  uint first_row = GROUP % batches * together;
  uint live_rows = LiveRows() * NUMBER(kChoiceCount);
  if (first_row >= live_rows) return;
  uint rows = Min(together, live_rows - first_row);
  uint slot = SlotOf(first_row);
  if (slot == kAbsent) return;

  uint columns = kThreads / SplitsOf(NUMBER(kDepth));
  uint column = GROUP / batches * columns + THREAD % columns;
  InputRows x;
  UNROLL for (uint i = 0u; i < kMatvecRows; ++i) x.at[i] = InputRow(first_row + Min(i, rows - 1u));
  for (uint matrix = 0u; matrix < (IsGated() ? 2u : 1u); ++matrix) {
    Address weights = WeightsOf(matrix == 1u, slot, column);
    Quad sums = Splat(0.0f);
    if (slot != kNoExpert && rows == 1u) sums = SumSplit(is_fast, 1u, weights, x, THREAD / columns);
    if (rows > 1u) sums = SumSplit(is_fast, kMatvecRows, weights, x, THREAD / columns);
    SHARED[matrix * kThreads + THREAD] = sums;
  }
  Barrier();
  for (uint row = THREAD / columns; row < rows; row += kThreads / columns) {
    float sum = 0.0f;
    float up_sum = 0.0f;
    for (uint part = THREAD % columns; part < kThreads; part += columns) {
      sum += Pick(SHARED[part], row);
      if (IsGated()) up_sum += Pick(SHARED[kThreads + part], row);
    }
    Finish(first_row + row, column, sum, up_sum);
  }
}

FUNCTION void Matvec() { MultiplyFewRows(false); }
FUNCTION void FastMatvec() { MultiplyFewRows(true); }
