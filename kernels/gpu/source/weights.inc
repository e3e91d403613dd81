// Reading weights, in the layout of layout.inc.

FUNCTION Address WeightRow(uint type, Address matrix, uint length, uint row) {
  Address pitch = Address(PackedRowBytes(type, Blocks(type, length)));
  return matrix + Address(row - row % kPanelRows) * pitch + Address(row % kPanelRows * 16u);
}

FUNCTION Address InRow(Address row, uint byte) { return row + Address(InPanel(byte)); }

// The word that starts at that byte of the row, as far as it lies in one aligned word.
FUNCTION uint LoadFromRow(Address row, uint byte) {
  return LoadWord(InRow(row, byte & ~3u)) >> (byte % 4u * 8u);
}

FUNCTION int SignedByte(uint word, uint index) { return int(word << (24u - 8u * index)) >> 24; }

FUNCTION Quad SignedBytes(uint word) {
  return MakeQuad(float(SignedByte(word, 0u)), float(SignedByte(word, 1u)),
                  float(SignedByte(word, 2u)), float(SignedByte(word, 3u)));
}

FUNCTION Quad Brains(uint first, uint second) {
  return MakeQuad(FloatOfBits(first << 16), FloatOfBits(first & 0xFFFF0000u),
                  FloatOfBits(second << 16), FloatOfBits(second & 0xFFFF0000u));
}

// Sixteen weights of a type that is not quantized.
struct Unit {
  Quad values[4];
};

FUNCTION Unit LoadUnit(uint type, Address row, uint index) {
  Unit unit;
  uint first = index * UnitBytes(type);
  if (type == kF32) {
    UNROLL for (uint i = 0u; i < 4u; ++i) unit.values[i] = LoadQuad(InRow(row, first + 16u * i));
  } else if (type == kI8) {
    Words words = LoadWords(InRow(row, first));
    UNROLL for (uint i = 0u; i < 4u; ++i) unit.values[i] = SignedBytes(words[i]);
  } else {
    UNROLL for (uint i = 0u; i < 2u; ++i) {
      Words words = LoadWords(InRow(row, first + 16u * i));
      unit.values[2u * i] = type == kF16 ? Halves(words[0], words[1]) : Brains(words[0], words[1]);
      unit.values[2u * i + 1u] =
          type == kF16 ? Halves(words[2], words[3]) : Brains(words[2], words[3]);
    }
  }
  return unit;
}

// 32 quantized weights or activations: signed bytes, which `scale` multiplies. `other` is the scale
// of the second half in Q6_K, the minimum in a type that has one, and the sum of activations.
struct Block {
  Words levels[2];
  float scale;
  float other;
};

FUNCTION Block LoadBlock(uint type, Address row, uint length, uint index) {
  uint blocks = Blocks(type, length);
  uint bits = HighBits(type);
  // A signed level goes to the top of its byte, and the scale makes up for that.
  uint spare_bits = LevelOffset(type) == 0u || type == kQ8 ? 0u : 4u - bits;
  Block block;
  UNROLL for (uint unit = 0u; unit < 2u; ++unit) {
    Words low = LoadWords(InRow(row, type == kQ8 ? 32u * index + 16u * unit : 16u * index));
    uint high = 0u;
    if (bits > 0u) {
      uint word = bits * index + (bits - 1u) * unit;
      high = LoadWord(InRow(row, HighPlane(type, blocks) + 4u * word)) >> (unit * bits % 2u * 4u);
    }
    UNROLL for (uint i = 0u; i < 4u; ++i) {
      uint levels = type == kQ8 ? low[i]
                                : (low[2u * unit + i % 2u] >> (i / 2u * 4u) & 0x0F0F0F0Fu) |
                                      (high >> (i * bits) & ((1u << bits) - 1u) * 0x01010101u) << 4;
      block.levels[unit][i] = levels << spare_bits;
    }
  }
  uint stored = index * 2u / BlockUnits(type);
  Quad factors =
      Halves(LoadFromRow(row, FactorPlane(type, blocks) + stored * FactorBytes(type)), 0u);
  block.scale = factors[0] * (1.0f / float(1u << spare_bits));
  block.other = LevelOffset(type) == 0u ? factors[1] : 0.0f;
  if (type == kQ6K) {
    uint runs = LoadFromRow(row, RunPlane(type, blocks) + 2u * index);
    block.other = block.scale * float(SignedByte(runs, 1u));
    block.scale *= float(SignedByte(runs, 0u));
  } else if (HasRuns(type)) {
    uint run = RunPlane(type, blocks) + 16u * stored + index % 8u;
    block.scale *= float(LoadFromRow(row, run) & 255u);
    block.other *= float(LoadFromRow(row, run + 8u) & 255u);
  }
  return block;
}

// Sixteen weights of any type.
FUNCTION Unit DecodeUnit(uint type, Address row, uint length, uint index) {
  if (!IsQuantized(type)) return LoadUnit(type, row, index);
  Block block = LoadBlock(type, row, length, index / 2u);
  bool is_second = index % 2u == 1u;
  float scale = type == kQ6K && is_second ? block.other : block.scale;
  Unit unit;
  UNROLL for (uint i = 0u; i < 4u; ++i) {
    unit.values[i] = SignedBytes(is_second ? block.levels[1][i] : block.levels[0][i]) * scale +
                     Splat(type == kQ6K ? 0.0f : block.other);
  }
  return unit;
}
