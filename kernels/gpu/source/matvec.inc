// A matmul of few rows, which memory bounds. A subgroup streams four rows of weights side by side,
// so that each activation that it loads is used four times.

FUNCTION Quad DotFourRows(Address x, uint slot, uint column) {
  uint depth = NUMBER(kDepth);
  uint blocks = Blocks(kType, depth);
  Address rows[4];
  UNROLL for (uint j = 0u; j < 4u; ++j) rows[j] = WeightRow(slot, column, 1u, j);
  bool is_aligned = (uint(x) & 15u) == 0u && depth % 16u == 0u;
  Quad sums = Splat(0.0f);
  for (uint index = LANE; index < Whole(depth, 16u); index += LANES) {
    Quad inputs[4];
    if (is_aligned) {
      UNROLL for (uint i = 0u; i < 4u; ++i) inputs[i] = LoadQuad(At(x, 16u * index + 4u * i));
    } else {
      UNROLL for (uint i = 0u; i < 4u; ++i) inputs[i] = LoadQuadOf(x, 16u * index + 4u * i, depth);
    }
    float total = Dot(inputs[0] + inputs[1] + inputs[2] + inputs[3], Splat(1.0f));
    UNROLL for (uint j = 0u; j < 4u; ++j) {
      Unit unit = LoadUnit(kType, rows[j], blocks, index);
      float sum = 0.0f;
      UNROLL for (uint i = 0u; i < 4u; ++i) sum += Dot(unit.levels[i], inputs[i]);
      sums[j] += IsQuantized(kType) ? unit.scale * sum + unit.minimum * total : sum;
    }
  }
  return SubgroupSum(sums);
}

FUNCTION void Matvec() {
  // Rows vary fastest, so that they find each other's weights in the cache.
  uint rows = NUMBER(kRows) * NUMBER(kChoiceCount);
  uint row = GROUP % rows;
  if (row / NUMBER(kChoiceCount) >= LiveRows()) return;
  uint slot = SlotOf(row);
  if (slot == kAbsent) return;
  Address x = RowAt(ADDRESS(kInput), row / NUMBER(kChoicesPerInput), NUMBER(kDepth));
  for (uint task = SUBGROUP; task < NUMBER(kTasks); task += SUBGROUPS) {
    uint column = (GROUP / rows * NUMBER(kTasks) + task) * ColumnsOfFour();
    if (column >= NUMBER(kWidth)) return;
    Quad sums = slot == kNoExpert ? Splat(0.0f) : DotFourRows(x, slot, column);
    for (uint j = LANE; j < ColumnsOfFour(); j += LANES) Finish(row, column + j, sums, j);
  }
}
