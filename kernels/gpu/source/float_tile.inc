// The tiles of batch_matmul and convolution. A workgroup brings 32 elements of 64 columns and of 32
// rows into shared memory, and each thread keeps four by four sums.

// A thread's sums: four rows from OwnTileRow() on, by four columns from OwnTileColumn() on that are
// 16 apart.
struct TileSums {
  Quad rows[4];
};

FUNCTION uint OwnTileRow() { return THREAD / 16u * 4u; }
FUNCTION uint OwnTileColumn() { return THREAD % 16u; }

FUNCTION TileSums NoSums() {
  TileSums sums;
  UNROLL for (uint i = 0u; i < 4u; ++i) sums.rows[i] = Splat(0.0f);
  return sums;
}

// Where shared memory has one of the eight quads of a column's weights, or of a row's activations.
FUNCTION uint ColumnQuad(uint column, uint quad) { return column * kTilePitch + quad; }
FUNCTION uint RowQuad(uint row, uint quad) { return ColumnQuad(2u * kTileRows + row, quad); }

FUNCTION TileSums AddProducts(TileSums sums) {
  UNROLL for (uint quad = 0u; quad < 8u; ++quad) {
    Quad columns[4];
    UNROLL for (uint j = 0u; j < 4u; ++j) columns[j] =
        SHARED[ColumnQuad(OwnTileColumn() + 16u * j, quad)];
    UNROLL for (uint i = 0u; i < 4u; ++i) {
      Quad inputs = SHARED[RowQuad(OwnTileRow() + i, quad)];
      UNROLL for (uint j = 0u; j < 4u; ++j) sums.rows[i][j] =
          AddDot(sums.rows[i][j], columns[j], inputs);
    }
  }
  return sums;
}
