// A matmul of many rows, which arithmetic bounds. A workgroup brings 32 elements of 64 rows of
// weights and 32 of activations into shared memory, and each thread keeps four by four sums.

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
      UNROLL for (uint j = 0u; j < 4u; ++j) sums.rows[i][j] += Dot(columns[j], inputs);
    }
  }
  return sums;
}

// For each slot, and last for no expert: a count, and then the rows of the result that are its.
FUNCTION Address ListOf(Address lists, uint slot) {
  return RowAt(lists, slot, 1u + NUMBER(kRows) * NUMBER(kChoiceCount));
}

// Makes those lists, a workgroup for each.
FUNCTION void SortByExpert() {
  uint wanted = GROUP < NUMBER(kSlotCount) ? GROUP : kNoExpert;
  uint pairs = LiveRows() * NUMBER(kChoiceCount);
  uint count = 0u;
  for (uint pair = THREAD; pair < pairs; pair += kThreads)
    count += SlotOf(pair) == wanted ? 1u : 0u;
  SHARED[THREAD] = Splat(float(count));
  Barrier();
  uint next = 0u;
  for (uint i = 0u; i < THREAD; ++i) next += uint(SHARED[i][0]);
  Address list = ListOf(ADDRESS(kResult), GROUP);
  for (uint pair = THREAD; pair < pairs; pair += kThreads) {
    if (SlotOf(pair) == wanted) StoreWord(At(list, ++next), pair);
  }
  if (THREAD == kThreads - 1u) StoreWord(list, next);
}

FUNCTION uint RowOfEntry(Address list, uint entry) {
  return Has(list) ? LoadWord(At(list, 1u + entry)) : entry;
}

FUNCTION void FillTile(Address weights, Address x, uint first) {
  uint depth = NUMBER(kDepth);
  uint index = first / 16u + THREAD % 2u;
  Unit unit = LoadUnit(kType, weights, Blocks(kType, depth), Min(index, Whole(depth, 16u) - 1u));
  UNROLL for (uint i = 0u; i < 4u; ++i) {
    SHARED[ColumnQuad(THREAD / 2u, THREAD % 2u * 4u + i)] =
        unit.levels[i] * unit.scale + Splat(unit.minimum);
  }
  UNROLL for (uint i = 0u; i < 2u; ++i) {
    uint quad = THREAD % 4u + 4u * i;
    SHARED[RowQuad(THREAD / 4u, quad)] = LoadQuadOf(x, first + 4u * quad, depth);
  }
}

FUNCTION void MultiplyTile(uint slot, Address list, uint first_entry, uint entries,
                           uint first_column) {
  Address weights = WeightRow(slot, first_column + THREAD / 2u % 16u, 16u, THREAD / 32u);
  uint loaded_row = RowOfEntry(list, Min(first_entry + THREAD / 4u, entries - 1u));
  Address x = RowAt(ADDRESS(kInput), loaded_row / NUMBER(kChoicesPerInput), NUMBER(kDepth));
  uint own_column = OwnTileColumn();
  uint own_row = OwnTileRow();
  TileSums sums = NoSums();
#ifdef HAS_MATRIX_UNIT
  MatrixSums matrix;
#endif
  uint depth = Has(list) && slot == NUMBER(kSlotCount) ? 0u : NUMBER(kDepth);
  for (uint first = 0u; first < depth; first += 32u) {
    Barrier();
    FillTile(weights, x, first);
    Barrier();
#ifdef HAS_MATRIX_UNIT
    if (kType != kF32) {
      matrix.Add(SHARED, SUBGROUP);
      continue;
    }
#endif
    sums = AddProducts(sums);
  }
#ifdef HAS_MATRIX_UNIT
  if (kType != kF32) matrix.Collect(SHARED, SUBGROUP, own_row, own_column, sums.rows);
#endif
  UNROLL for (uint i = 0u; i < 4u; ++i) {
    if (first_entry + own_row + i >= entries) break;
    uint row = RowOfEntry(list, first_entry + own_row + i);
    for (uint j = 0u; j < ColumnsOfFour(); ++j)
      Finish(row, first_column + own_column + 16u * j, sums.rows[i], j);
  }
}

FUNCTION void Tile() {
  // A workgroup takes one tile of a dense matmul's rows, or all of an expert's.
  bool is_dense = NUMBER(kSlotCount) == 0u;
  uint parts = is_dense ? Whole(NUMBER(kRows), kTileRows) : NUMBER(kSlotCount) + 1u;
  uint slot = is_dense ? 0u : GROUP % parts;
  Address list = is_dense ? Address(0u) : ListOf(ADDRESS(kScratch), slot);
  uint first = is_dense ? GROUP % parts * kTileRows : 0u;
  uint end = is_dense ? Min(LiveRows(), first + kTileRows) : LoadWord(list);
  for (; first < end; first += kTileRows)
    MultiplyTile(slot, list, first, end, GROUP / parts * 16u * ColumnsOfFour());
}
