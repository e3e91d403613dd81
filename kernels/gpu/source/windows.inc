// convolution and window_pool. The table has two rows for the image's rows and two for its columns.

// One axis of one window. Positions count from the first input, after any input dilation, and those
// before it wrap around.
struct WindowAxis {
  uint inputs;
  uint taps;
  uint dilation;
  uint input_dilation;
  uint start;
  uint padded_end;
  uint outer;  // What is left of the pixel's number for the axes before this one.
};

FUNCTION WindowAxis AxisOf(uint axis, uint pixel) {
  Words first = TableRow(2u * axis);
  Words second = TableRow(2u * axis + 1u);
  WindowAxis result;
  result.inputs = first[0];
  result.taps = first[1];
  result.dilation = first[2];
  result.input_dilation = first[3];
  result.outer = pixel / second[0];
  result.start = pixel % second[0] * second[1] - second[2];
  result.padded_end = second[3];
  return result;
}

// The input under a tap. It is not below `inputs` at a pad or a gap.
FUNCTION uint InputOf(WindowAxis axis, uint tap) {
  uint position = axis.start + tap * axis.dilation;
  if (axis.input_dilation == 1u) return position;
  bool is_input = int(position) >= 0 && position % axis.input_dilation == 0u;
  return is_input ? position / axis.input_dilation : axis.inputs;
}

struct Window {
  WindowAxis rows;
  WindowAxis columns;
  Address image;  // At the first channel that the thread reads.
};

FUNCTION Window WindowOf(uint pixel, uint first_channel) {
  Window window;
  window.columns = AxisOf(1u, pixel);
  window.rows = AxisOf(0u, window.columns.outer);
  uint before = window.rows.outer * window.rows.inputs * window.columns.inputs;
  window.image = At(ADDRESS(1), before * NUMBER(kChannels) + first_channel);
  return window;
}

// The channels under a tap, or 0 if there are none.
FUNCTION Address TapAt(Window window, uint tap) {
  uint y = InputOf(window.rows, tap / window.columns.taps);
  uint x = InputOf(window.columns, tap % window.columns.taps);
  if (y >= window.rows.inputs || x >= window.columns.inputs) return Address(0u);
  return RowAt(window.image, y * window.columns.inputs + x, NUMBER(kChannels));
}

FUNCTION uint PaddedTaps(WindowAxis axis) {
  int room = int(axis.padded_end - axis.start);
  return room > 0 ? Min(Whole(uint(room), axis.dilation), axis.taps) : 0u;
}

FUNCTION void WindowPool() {
  if (OwnElement() >= NUMBER(kCount)) return;
  Window window = WindowOf(OwnElement() / NUMBER(kWidth), OwnElement() % NUMBER(kWidth));
  bool averages = NUMBER(kFirstAttribute) != 0u;
  float result = averages ? 0.0f : MinusInfinity();
  uint count = 0u;
  for (uint tap = 0u; tap < window.rows.taps * window.columns.taps; ++tap) {
    Address at = TapAt(window, tap);
    if (!Has(at)) continue;
    result = CombineReals(averages ? kAdd : kMaximum, result, LoadFloat(at));
    ++count;
  }
  if (NUMBER(kSecondAttribute) != 0u) count = PaddedTaps(window.rows) * PaddedTaps(window.columns);
  StoreFloat(At(ADDRESS(2), OwnElement()), averages ? result / float(Max(count, 1u)) : result);
}

FUNCTION Address FilterOf(uint type, uint column) {
  return WeightRow(type, ADDRESS(2), NUMBER(kLength), column);
}

// What an i8 weight is multiplied by. `grid` has the step and the zero point.
FUNCTION float LevelOf(float x, Quad grid) {
  return Clip(RoundToEven(x / grid[0]), -grid[1], 255.0f - grid[1]);
}

FUNCTION Quad GridOf(uint type) {
  if (type != kI8) return Splat(1.0f);
  return MakeQuad(LoadFloat(ADDRESS(7)), LoadFloat(At(ADDRESS(7), 1u)), 0.0f, 0.0f);
}

// The only function here is a clip to alpha and beta. The host has Elementwise apply any other.
FUNCTION void FinishPixel(uint pixel, uint column, float sum, Quad grid) {
  uint index = pixel * NUMBER(kWidth) + column;
  float result = sum * (grid[0] * LoadOr(ADDRESS(6), column, 1.0f)) +
                 LoadOr(ADDRESS(3), column, 0.0f) + LoadOr(ADDRESS(4), index, 0.0f);
  StoreFloat(At(ADDRESS(5), index), Clip(result, Alpha(), Beta()));
}

FUNCTION uint GroupChannels() { return NUMBER(kChannels) / NUMBER(kChannelGroups); }
FUNCTION uint GroupColumns() { return NUMBER(kWidth) / NUMBER(kChannelGroups); }

// For groups with too few results to fill a tile, as in a depthwise convolution. A thread makes
// one.
FUNCTION void NarrowConvolution() {
  uint pixel = OwnElement() / NUMBER(kWidth);
  uint column = OwnElement() % NUMBER(kWidth);
  if (pixel >= NUMBER(kCount)) return;
  uint type = NUMBER(kElementType);
  uint channels = GroupChannels();
  Window window = WindowOf(pixel, column / GroupColumns() * channels);
  Address weights = FilterOf(type, column);
  Quad grid = GridOf(type);
  float sum = 0.0f;
  for (uint k = 0u; k < NUMBER(kLength); ++k) {
    float x = LoadOr(TapAt(window, k / channels), k % channels, 0.0f);
    if (type == kI8) {
      sum += LevelOf(x, grid) * float(SignedByte(LoadFromRow(weights, k), 0u));
    } else if (type == kBF16) {
      sum += x * FloatOfBits(LoadFromRow(weights, 2u * k) << 16);
    } else {
      sum += x * LoadFloat(InRow(weights, 4u * k));
    }
  }
  FinishPixel(pixel, column, sum, grid);
}

// Four of the inputs that a row of weights meets, from `first` on. Those past its end are zeros.
FUNCTION Quad WindowQuad(Window window, uint first) {
  uint channels = GroupChannels();
  Quad values = Splat(0.0f);
  if (channels % 4u == 0u) {
    Address at = TapAt(window, first / channels);
    if (Has(at) && first < NUMBER(kLength)) values = LoadQuadOf(at, first % channels, channels);
    return values;
  }
  for (uint k = first; k < Min(first + 4u, NUMBER(kLength)); ++k) {
    float x = LoadOr(TapAt(window, k / channels), k % channels, 0.0f);
    UNROLL for (uint i = 0u; i < 4u; ++i) values[i] = k == first + i ? x : values[i];
  }
  return values;
}

FUNCTION void FillWindowTile(Window window, Address weights, Quad grid, uint first) {
  uint index = Min(first / 16u + THREAD % 2u, Whole(NUMBER(kLength), 16u) - 1u);
  Unit unit = LoadUnit(kType, weights, index);
  UNROLL for (uint i = 0u; i < 4u; ++i) SHARED[ColumnQuad(THREAD / 2u, THREAD % 2u * 4u + i)] =
      unit.values[i];
  for (uint quad = THREAD % 4u; quad < 8u; quad += 4u) {
    Quad values = WindowQuad(window, first + 4u * quad);
    if (kType == kI8) {
      UNROLL for (uint i = 0u; i < 4u; ++i) values[i] = LevelOf(values[i], grid);
    }
    SHARED[RowQuad(THREAD / 4u, quad)] = values;
  }
}

// A matmul in the tiles of float_tile.inc, whose rows are windows that are gathered as they are
// needed.
FUNCTION void Convolution() {
  uint row_tiles = Whole(NUMBER(kCount), kTileRows);
  uint column_tiles = Whole(GroupColumns(), 2u * kTileRows);
  uint first_pixel = GROUP % row_tiles * kTileRows;
  uint part = GROUP / row_tiles / column_tiles;
  uint first_column = part * GroupColumns() + GROUP / row_tiles % column_tiles * 2u * kTileRows;
  uint end_column = (part + 1u) * GroupColumns();
  Window window =
      WindowOf(Min(first_pixel + THREAD / 4u, NUMBER(kCount) - 1u), part * GroupChannels());
  Address weights = FilterOf(kType, Min(first_column + THREAD / 2u, end_column - 1u));
  Quad grid = GridOf(kType);
  TileSums sums = NoSums();
  // A float holds one tile's sum of bytes exactly. Then that moves here, and only a NaN stays.
  int totals[16];
  UNROLL for (uint i = 0u; i < 16u; ++i) totals[i] = 0;
  for (uint first = 0u; first < NUMBER(kLength); first += 32u) {
    Barrier();
    FillWindowTile(window, weights, grid, first);
    Barrier();
    sums = AddProducts(sums);
    if (kType != kI8) continue;
    UNROLL for (uint i = 0u; i < 16u; ++i) {
      float sum = sums.rows[i / 4u][i % 4u];
      totals[i] += IsFinite(sum) ? int(sum) : 0;
      sums.rows[i / 4u][i % 4u] = IsFinite(sum) ? 0.0f : sum;
    }
  }
  UNROLL for (uint i = 0u; i < 4u; ++i) {
    uint pixel = first_pixel + OwnTileRow() + i;
    Quad row = sums.rows[i];
    UNROLL for (uint j = 0u; j < 4u; ++j) row[j] += float(totals[4u * i + j]);
    for (uint j = 0u; j < 4u && pixel < NUMBER(kCount); ++j) {
      uint column = first_column + OwnTileColumn() + 16u * j;
      if (column < end_column) FinishPixel(pixel, column, Pick(row, j), grid);
    }
  }
}
