// batch_matmul, and both products of dense_attention, in the tiles of float_tile.inc.
//
// A batch is a lane and a head. The table has a row for each of a, b and the result: its strides by
// lane, by head and by row, and an offset. The first attribute says whether b is transposed. If it
// is not, operand 5 may mask its rows, which then count as zeros whatever they hold.

struct Matrix {
  Address start;
  uint pitch;
};

FUNCTION Matrix MatrixOf(Address operand, uint table_row, uint batch) {
  Words strides = TableRow(table_row);
  Matrix matrix;
  matrix.start = At(operand, batch / NUMBER(kHeads) * strides[0] +
                                 batch % NUMBER(kHeads) * strides[1] + strides[3]);
  matrix.pitch = strides[2];
  return matrix;
}

// Neighbouring threads read neighbouring elements, whichever way b lies.
FUNCTION void FillColumns(Matrix b, Address mask, uint first_column, uint first) {
  uint depth = NUMBER(kLength);
  if (NUMBER(kFirstAttribute) != 0u) {
    Address row = RowAt(b.start, Min(first_column + THREAD / 2u, NUMBER(kWidth) - 1u), b.pitch);
    UNROLL for (uint i = 0u; i < 4u; ++i) {
      uint quad = THREAD % 2u * 4u + i;
      SHARED[ColumnQuad(THREAD / 2u, quad)] = LoadQuadOf(row, first + 4u * quad, depth);
    }
    return;
  }
  Address column = At(b.start, Min(first_column + THREAD % 64u, NUMBER(kWidth) - 1u));
  for (uint quad = THREAD / 64u; quad < 8u; quad += 2u) {
    Quad values = Splat(0.0f);
    UNROLL for (uint i = 0u; i < 4u; ++i) {
      uint k = first + 4u * quad + i;
      if (k < depth && !IsMasked(mask, k)) values[i] = LoadFloat(RowAt(column, k, b.pitch));
    }
    SHARED[ColumnQuad(THREAD % 64u, quad)] = values;
  }
}

FUNCTION void BatchMatmul() {
  uint row_tiles = Whole(NUMBER(kCount), kTileRows);
  uint column_tiles = Whole(NUMBER(kWidth), 2u * kTileRows);
  uint first_row = GROUP % row_tiles * kTileRows;
  uint first_column = GROUP / row_tiles % column_tiles * 2u * kTileRows;
  uint batch = NUMBER(kFirstBatch) + GROUP / row_tiles / column_tiles;
  Matrix a = MatrixOf(ADDRESS(1), 0u, batch);
  Matrix b = MatrixOf(ADDRESS(2), 1u, batch);
  Address x = RowAt(a.start, Min(first_row + THREAD / 4u, NUMBER(kCount) - 1u), a.pitch);
  Address mask = ADDRESS(5);
  if (Has(mask)) mask = RowAt(mask, batch / NUMBER(kHeads), NUMBER(kLength));
  TileSums sums = NoSums();
  for (uint first = 0u; first < NUMBER(kLength); first += 32u) {
    Barrier();
    FillColumns(b, mask, first_column, first);
    UNROLL for (uint i = 0u; i < 2u; ++i) {
      uint quad = THREAD % 4u + 4u * i;
      SHARED[RowQuad(THREAD / 4u, quad)] = LoadQuadOf(x, first + 4u * quad, NUMBER(kLength));
    }
    Barrier();
    sums = AddProducts(sums);
  }
  Matrix result = MatrixOf(ADDRESS(3), 2u, batch);
  UNROLL for (uint i = 0u; i < 4u; ++i) {
    uint row = first_row + OwnTileRow() + i;
    for (uint j = 0u; j < 4u && row < NUMBER(kCount); ++j) {
      uint column = first_column + OwnTileColumn() + 16u * j;
      if (column < NUMBER(kWidth))
        StoreFloat(At(RowAt(result.start, row, result.pitch), column), Pick(sums.rows[i], j));
    }
  }
}
