// Where a row of weights has what. The host includes this too.
//
// A row is cut into units of 16 elements, and has four planes, so that neighbouring threads read
// neighbouring bytes with aligned loads:
//   the values, or their low bits: of 4 bits, word i of a unit has quads i and i + 2 in its halves;
//   any fifth and sixth bits, in words whose bytes have them for one quad after another;
//   16 bytes of runs for each block of 256;
//   each block's f16 scale, and its minimum if it has one.

FUNCTION uint Whole(uint count, uint size) { return (count + size - 1u) / size; }

FUNCTION bool IsQuantized(uint type) { return type >= kQ8; }

FUNCTION uint BlockUnits(uint type) { return type >= kQ4K ? 16u : IsQuantized(type) ? 2u : 1u; }

FUNCTION uint UnitBytes(uint type) {
  return type == kF32 ? 64u : !IsQuantized(type) ? 32u : type == kQ8 ? 16u : 8u;
}

FUNCTION uint HighBits(uint type) {
  return type == kQ6K ? 2u : type == kQ5 || type == kQ51 || type == kQ5K ? 1u : 0u;
}

// 0 for the types that have minimums.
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
  return RunPlane(type, blocks) + (type >= kQ4K ? blocks * 16u : 0u);
}

FUNCTION uint FactorBytes(uint type) {
  return !IsQuantized(type) ? 0u : LevelOffset(type) == 0u ? 4u : 2u;
}

FUNCTION uint PackedRowBytes(uint type, uint blocks) {
  return Whole(FactorPlane(type, blocks) + blocks * FactorBytes(type), 16u) * 16u;
}

// A page has, for each head, the keys as [quad][slot] and then the values as [slot][quad].
FUNCTION uint KvQuadBytes(uint type) { return type == kF16 ? 8u : 16u; }
