// A matmul of many rows, which arithmetic bounds. A workgroup takes 64 rows of weights and 32 of
// activations through shared memory in stages: 32 floats of each row, or two blocks of three quads.
//
// A thread has the sums that a tensor core gives it: those of two rows of weights, which are 32
// apart, with four pairs of rows of activations. Quad j has pair j, first for one row of weights
// and then for the other. In a gated matmul, those two are the gate's and up's.

struct OwnSums {
  Quad pairs[4];
};

FUNCTION OwnSums ZeroSums() {
  OwnSums sums;
  UNROLL for (uint j = 0u; j < 4u; ++j) sums.pairs[j] = Splat(0.0f);
  return sums;
}

// The rows behind element i of quad j. In shared memory, the activations follow the weights.
FUNCTION uint WeightsInTile(uint i) { return THREAD / 4u + i / 2u * kTileRows; }
FUNCTION uint EntryInTile(uint j, uint i) { return 8u * j + THREAD % 4u * 2u + i % 2u; }
FUNCTION uint InputsInTile(uint j, uint i) { return 2u * kTileRows + EntryInTile(j, i); }

FUNCTION Words Staged(uint row, uint quad) { return SHARED_WORDS[row * kTilePitch + quad]; }
FUNCTION void Stage(uint row, uint quad, Words words) {
  SHARED_WORDS[row * kTilePitch + quad] = words;
}

FUNCTION void StageBlock(uint row, uint which, Block block) {
  Stage(row, 3u * which, block.levels[0]);
  Stage(row, 3u * which + 1u, block.levels[1]);
  Stage(row, 3u * which + 2u, BitsOfQuad(MakeQuad(block.scale, block.other, 0.0f, 0.0f)));
}

// Without its levels.
FUNCTION Block StagedFactors(uint row, uint which) {
  Quad factors = QuadOfBits(Staged(row, 3u * which + 2u));
  Block block;
  block.scale = factors[0];
  block.other = factors[1];
  return block;
}

// The sums of products for quad j, over the halves of a block from `first` to `end`.
FUNCTION Words StagedProducts(bool is_fast, uint which, uint j, uint first, uint end) {
#ifdef HAS_TENSOR_CORES
  if (is_fast) {
    Words weights = MakeWords(0u, 0u, 0u, 0u);
    Words inputs = weights;
    UNROLL for (uint unit = 0u; unit < 2u; ++unit) {
      if (unit < first || unit >= end) continue;
      uint quad = 3u * which + unit;
      weights[2u * unit] = SHARED_WORDS[WeightsInTile(0u) * kTilePitch + quad][LANE % 4u];
      weights[2u * unit + 1u] = SHARED_WORDS[WeightsInTile(2u) * kTilePitch + quad][LANE % 4u];
      inputs[unit] = SHARED_WORDS[(2u * kTileRows + 8u * j + THREAD % 32u / 4u) * kTilePitch + quad]
                                 [LANE % 4u];
    }
    return MultiplyOnTensorCore(weights, inputs);
  }
#endif
  Words sums = MakeWords(0u, 0u, 0u, 0u);
  for (uint quad = 3u * which + first; quad < 3u * which + end; ++quad) {
    UNROLL for (uint i = 0u; i < 4u; ++i) sums[i] = uint(AddByteDot(
        is_fast, int(sums[i]), Staged(WeightsInTile(i), quad), Staged(InputsInTile(j, i), quad)));
  }
  return sums;
}

// Adds one block of the stage, for the first `entries` rows of activations.
FUNCTION OwnSums AddStagedBlock(bool is_fast, OwnSums sums, uint which, uint entries) {
  UNROLL for (uint j = 0u; j < 4u; ++j) {
    if (8u * j >= entries) continue;
    if (!IsQuantized(kType)) {
      for (uint quad = 0u; quad < 8u; ++quad) {
        UNROLL for (uint i = 0u; i < 4u; ++i) sums.pairs[j][i] =
            AddDot(sums.pairs[j][i], QuadOfBits(Staged(WeightsInTile(i), quad)),
                   QuadOfBits(Staged(InputsInTile(j, i), quad)));
      }
      continue;
    }
    Words products = StagedProducts(is_fast, which, j, 0u, kType == kQ6K ? 1u : 2u);
    Words later = products;
    if (kType == kQ6K) later = StagedProducts(is_fast, which, j, 1u, 2u);
    UNROLL for (uint i = 0u; i < 4u; ++i) sums.pairs[j][i] =
        AddBlock(sums.pairs[j][i], int(products[i]), int(later[i]),
                 StagedFactors(WeightsInTile(i), which), StagedFactors(InputsInTile(j, i), which));
  }
  return sums;
}

FUNCTION void StageFloats(Address weights, Address x, uint index) {
  uint depth = NUMBER(kDepth);
  Unit unit = LoadUnit(kType, weights, Min(2u * index + THREAD / 64u, Whole(depth, 16u) - 1u));
  UNROLL for (uint i = 0u; i < 4u; ++i)
      Stage(THREAD % 64u, THREAD / 64u * 4u + i, BitsOfQuad(unit.values[i]));
  UNROLL for (uint i = 0u; i < 2u; ++i) {
    uint quad = THREAD / 32u * 2u + i;
    Stage(2u * kTileRows + THREAD % 32u, quad,
          BitsOfQuad(LoadQuadOf(x, 32u * index + 4u * quad, depth)));
  }
}

// Sums the blocks from `first` to `end`, which are whole splits. Each thread brings in a part of
// its own rows, `weights` and `x`.
FUNCTION OwnSums SumTile(bool is_fast, Address weights, Address x, uint first, uint end,
                         uint entries) {
  uint depth = NUMBER(kDepth);
  uint last = DepthBlocks() - 1u;
  uint stage_blocks = IsQuantized(kType) ? 2u : 1u;
  uint split_end = first + SplitBlocks(depth);
  OwnSums totals = ZeroSums();
  OwnSums sums = totals;
  if (first >= end) return totals;
  // Each stage's loads are made during the arithmetic of the one before.
  Block next_weights;
  Block next_inputs;
  if (IsQuantized(kType)) {
    next_weights = LoadBlock(kType, weights, depth, Min(first + THREAD / 64u, last));
    next_inputs = LoadInputs(x, Min(first + THREAD / 32u % 2u, last));
  }
  for (uint index = first; index < end; index += stage_blocks) {
    Barrier();
    if (IsQuantized(kType)) {
      StageBlock(THREAD % 64u, THREAD / 64u, next_weights);
      if (THREAD < 64u) StageBlock(2u * kTileRows + THREAD % 32u, THREAD / 32u, next_inputs);
      if (index + 2u < end) {
        next_weights = LoadBlock(kType, weights, depth, Min(index + 2u + THREAD / 64u, last));
        if (THREAD < 64u) next_inputs = LoadInputs(x, Min(index + 2u + THREAD / 32u, last));
      }
    } else {
      StageFloats(weights, x, index);
    }
    Barrier();
    for (uint which = 0u; which < Min(stage_blocks, end - index); ++which) {
      sums = AddStagedBlock(is_fast, sums, which, entries);
      if (index + which + 1u < Min(split_end, end)) continue;
      UNROLL for (uint j = 0u; j < 4u; ++j) totals.pairs[j] = totals.pairs[j] + sums.pairs[j];
      sums = ZeroSums();
      split_end += SplitBlocks(depth);
    }
  }
  return totals;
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

// Where a workgroup with only one split leaves its sums: the gate's and up's side by side.
FUNCTION Address PartAt(uint split, uint row, uint column) {
  uint matrices = IsGated() ? 2u : 1u;
  return At(RowAt(ADDRESS(kScratch), split * NUMBER(kRows) + row, matrices * NUMBER(kWidth)),
            matrices * column);
}

FUNCTION void StoreTileSum(uint split, uint row, uint column, float sum, float up_sum) {
  if (NUMBER(kParts) == 1u) {
    Finish(row, column, sum, up_sum);
  } else if (column < NUMBER(kWidth)) {
    StoreFloat(PartAt(split, row, column), sum);
    if (IsGated()) StoreFloat(At(PartAt(split, row, column), 1u), up_sum);
  }
}

// A workgroup takes one tile of a dense matmul's rows, or all of an expert's. Where the tiles alone
// would not fill the device, it takes only one split of that, and JoinDepth follows.
FUNCTION void MultiplyManyRows(bool is_fast) {
  uint split = GROUP % NUMBER(kParts);
  uint batches = IsDense() ? Whole(NUMBER(kRows), kTileRows) : NUMBER(kSlotCount) + 1u;
  uint batch = GROUP / NUMBER(kParts) % batches;
  uint first_column = GROUP / NUMBER(kParts) / batches * (IsGated() ? 1u : 2u) * kTileRows;
  Address list = IsDense() ? Address(0u) : ListOf(ADDRESS(kScratch), batch);
  uint first = IsDense() ? batch * kTileRows : 0u;
  uint end = Min(LiveRows(), first + kTileRows);
  if (!IsDense()) end = LoadWord(list);

  uint first_block = split * SplitBlocks(NUMBER(kDepth));
  uint end_block = DepthBlocks();
  if (NUMBER(kParts) > 1u) end_block = Min(end_block, first_block + SplitBlocks(NUMBER(kDepth)));
  if (!IsDense() && batch == NUMBER(kSlotCount)) end_block = 0u;
  bool is_up = IsGated() && THREAD % 64u >= kTileRows;
  Address weights = WeightsOf(is_up, IsDense() ? 0u : batch,
                              first_column + THREAD % (IsGated() ? kTileRows : 2u * kTileRows));
  for (; first < end; first += kTileRows) {
    Address x = InputRow(RowOfEntry(list, Min(first + THREAD % 32u, end - 1u)));
    OwnSums sums = SumTile(is_fast, weights, x, first_block, end_block, end - first);
    for (uint i = 0u; i < (IsGated() ? 8u : 16u); ++i) {
      uint j = i / 2u % 4u;
      uint element = i / 8u * 2u + i % 2u;
      uint entry = first + EntryInTile(j, element);
      if (entry >= end) continue;
      Quad own = sums.pairs[0];
      UNROLL for (uint other = 1u; other < 4u; ++other) {
        if (other == j) own = sums.pairs[other];
      }
      StoreTileSum(split, RowOfEntry(list, entry), first_column + WeightsInTile(element),
                   Pick(own, element), Pick(own, element + 2u));
    }
  }
}

FUNCTION void Tile() { MultiplyManyRows(false); }
FUNCTION void FastTile() { MultiplyManyRows(true); }

// A thread for each element of the result.
FUNCTION void JoinDepth() {
  uint row = (GROUP * kThreads + THREAD) / NUMBER(kWidth);
  uint column = (GROUP * kThreads + THREAD) % NUMBER(kWidth);
  if (row >= LiveRows()) return;
  float sum = 0.0f;
  float up_sum = 0.0f;
  for (uint split = 0u; split < NUMBER(kParts); ++split) {
    sum += LoadFloat(PartAt(split, row, column));
    if (IsGated()) up_sum += LoadFloat(At(PartAt(split, row, column), 1u));
  }
  Finish(row, column, sum, up_sum);
}
