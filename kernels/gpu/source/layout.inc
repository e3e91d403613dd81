// Where a row of weights has what. The host includes this too.
//
// A row is cut into units of 16 elements, and has four planes, so that all loads are aligned:
//   the values, or their low bits: of 4 bits, word i of a unit has quads i and i + 2 in its halves;
//   any fifth and sixth bits, in words whose bytes have them for one quad after another;
//   16 bytes of runs for each block of 256;
//   each block's f16 scale, and its minimum if it has one.
//
// Eight rows make a panel, which has 16 bytes of each row in turn. A thread reads along one row,
// and so its neighbours read the neighbouring bytes.

FUNCTION uint Whole(uint count, uint size) { return (count + size - 1u) / size; }

FUNCTION bool IsQuantized(uint type) { return type >= kQ8 && type <= kQ6K; }

FUNCTION bool HasRuns(uint type) { return type >= kQ4K && type <= kQ6K; }

FUNCTION uint BlockUnits(uint type) { return HasRuns(type) ? 16u : IsQuantized(type) ? 2u : 1u; }

FUNCTION uint UnitBytes(uint type) {
  return type == kF32 ? 64u : type <= kBF16 ? 32u : type == kQ8 || type == kI8 ? 16u : 8u;
}

FUNCTION uint HighBits(uint type) {
  return type == kQ6K ? 2u : type == kQ5 || type == kQ51 || type == kQ5K ? 1u : 0u;
}

// 0 for the types that have minimums. The others' levels are stored less this, in two's complement.
FUNCTION uint LevelOffset(uint type) {
  return type == kQ8 ? 128u : type == kQ4 ? 8u : type == kQ5 ? 16u : type == kQ6K ? 32u : 0u;
}

FUNCTION uint Blocks(uint type, uint length) { return Whole(length, 16u * BlockUnits(type)); }

FUNCTION uint HighPlane(uint type, uint blocks) {
  return blocks * BlockUnits(type) * UnitBytes(type);
}

FUNCTION uint RunPlane(uint type, uint blocks) {
  return HighPlane(type, blocks) + blocks * BlockUnits(type) * 2u * HighBits(type);
}

FUNCTION uint FactorPlane(uint type, uint blocks) {
  return RunPlane(type, blocks) + (HasRuns(type) ? blocks * 16u : 0u);
}

FUNCTION uint FactorBytes(uint type) {
  return !IsQuantized(type) ? 0u : LevelOffset(type) == 0u ? 4u : 2u;
}

FUNCTION uint PackedRowBytes(uint type, uint blocks) {
  return Whole(FactorPlane(type, blocks) + blocks * FactorBytes(type), 16u) * 16u;
}

// How far a row's byte is from its first.
FUNCTION uint InPanel(uint byte) { return byte / 16u * 16u * kPanelRows + byte % 16u; }

// A matmul sums in an order that depends on its depth alone, so that a row has the same result in
// any batch. The depth is cut into splits. Each is summed from its start, in blocks of 32 elements,
// and then the splits are added from the first on.
FUNCTION uint SplitsOf(uint depth) {
  return depth >= 2048u ? 16u : depth >= 1024u ? 8u : depth >= 512u ? 4u : depth >= 256u ? 2u : 1u;
}

FUNCTION uint SplitBlocks(uint depth) { return Whole(Whole(depth, 32u), SplitsOf(depth)); }

// Attention is cut likewise, at every multiple of kThreads positions. A row sees at most this many
// of those chunks.
FUNCTION uint MostChunks(uint window, uint positions) {
  return window > 0u ? Whole(window, kThreads) + 1u : Whole(positions, kThreads);
}

// A page has, for each head, the keys as [quad][slot] and then the values as [slot][quad].
FUNCTION uint KvQuadBytes(uint type) { return type == kF16 ? 8u : 16u; }
