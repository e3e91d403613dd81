// Reading weights, and what the two kinds of matmul share.

// Sixteen weights, each of them scale * level + minimum.
struct Unit {
  Quad levels[4];
  float scale;
  float minimum;
};

FUNCTION Quad Brains(uint first, uint second) {
  return MakeQuad(FloatOfBits(first << 16), FloatOfBits(first & 0xFFFF0000u),
                  FloatOfBits(second << 16), FloatOfBits(second & 0xFFFF0000u));
}

FUNCTION uint LoadByte(Address plane, uint index) {
  return LoadWord(At(plane, index / 4u)) >> (index % 4u * 8u) & 255u;
}

FUNCTION Unit LoadUnit(uint type, Address row, uint blocks, uint index) {
  Unit unit;
  unit.scale = 1.0f;
  unit.minimum = 0.0f;
  Address values = row + Address(index * UnitBytes(type));
  if (type == kF32) {
    UNROLL for (uint i = 0u; i < 4u; ++i) unit.levels[i] = LoadQuad(At(values, 4u * i));
    return unit;
  }
  if (!IsQuantized(type)) {
    UNROLL for (uint i = 0u; i < 2u; ++i) {
      Words words = LoadWords(At(values, 4u * i));
      unit.levels[2u * i] = type == kF16 ? Halves(words[0], words[1]) : Brains(words[0], words[1]);
      unit.levels[2u * i + 1u] =
          type == kF16 ? Halves(words[2], words[3]) : Brains(words[2], words[3]);
    }
    return unit;
  }

  if (type == kQ8) {
    Words words = LoadWords(values);
    UNROLL for (uint i = 0u; i < 4u; ++i) unit.levels[i] = ByteValues(words[i]);
  } else {
    Words words = LoadTwoWords(values);
    uint bits = HighBits(type);
    uint high = 0u;
    if (bits > 0u) {
      high = LoadWord(At(row + Address(HighPlane(type, blocks)), index * bits / 2u)) >>
             (index * bits % 2u * 4u);
    }
    UNROLL for (uint i = 0u; i < 4u; ++i) {
      unit.levels[i] = ByteValues((words[i % 2u] >> (i / 2u * 4u) & 0x0F0F0F0Fu) |
                                  (high >> (i * bits) & ((1u << bits) - 1u) * 0x01010101u) << 4);
    }
  }
  uint block = index / BlockUnits(type);
  uint at = block * FactorBytes(type);
  Quad factors =
      Halves(LoadWord(At(row + Address(FactorPlane(type, blocks)), at / 4u)) >> (at % 4u * 8u), 0u);
  unit.scale = factors[0];
  unit.minimum = factors[1];
  Address runs = row + Address(RunPlane(type, blocks));
  if (type == kQ6K) {
    unit.scale *= float(LoadByte(runs, index) ^ 128u) - 128.0f;
  } else if (type >= kQ4K) {
    unit.scale *= float(LoadByte(runs, block * 16u + index % 16u / 2u));
    unit.minimum *= float(LoadByte(runs, block * 16u + index % 16u / 2u + 8u));
  }
  if (LevelOffset(type) > 0u) unit.minimum = -float(LevelOffset(type)) * unit.scale;
  return unit;
}

// Of the four sums that a thread has, two are the gate's and two are up's if the matmul is gated.
FUNCTION uint ColumnsOfFour() { return Has(ADDRESS(kUpWeights)) ? 2u : 4u; }

// The row of weights behind sum `which` of four, where the columns are `step` apart.
FUNCTION Address WeightRow(uint slot, uint first_column, uint step, uint which) {
  Address row_bytes = Address(PackedRowBytes(kType, Blocks(kType, NUMBER(kDepth))));
  Address slot_bytes = (row_bytes * Address(NUMBER(kWidth)) + Address(255u)) & ~Address(255u);
  uint column = Min(first_column + (which & (ColumnsOfFour() - 1u)) * step, NUMBER(kWidth) - 1u);
  return (which < ColumnsOfFour() ? ADDRESS(kWeights) : ADDRESS(kUpWeights)) +
         Address(slot) * slot_bytes + Address(column) * row_bytes;
}

// As SlotTable has it on the host. Without choices, a row's pairs take the slots in order.
FUNCTION uint SlotOf(uint pair) {
  if (!Has(ADDRESS(kChoices))) return pair % NUMBER(kChoiceCount);
  float choice = LoadFloat(At(ADDRESS(kChoices), pair));
  if (!(choice >= 0.0f && choice < float(NUMBER(kExpertCount)))) return kNoExpert;
  uint slot = Has(ADDRESS(kSlots)) ? LoadWord(At(ADDRESS(kSlots), uint(choice))) : uint(choice);
  return slot < NUMBER(kSlotCount) ? slot : kAbsent;
}

FUNCTION float TimesSigmoid(float x, float z) { return x / (1.0f + Exp(Min(-z, 60.0f))); }

// Of a `z` that is not negative, by formula 7.1.26 of Abramowitz and Stegun.
FUNCTION float HalfErfc(float z) {
  float t = 1.0f / (1.0f + 0.3275911f * z);
  return 0.5f * Exp(-z * z) * t *
         (0.254829592f +
          t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
}

FUNCTION float Activate(uint activation, float x) {
  if (activation == 1u) return TimesSigmoid(x, x);
  if (activation == 2u) return TimesSigmoid(x, x * (0.0713548163f * x * x + 1.59576912f));
  if (activation == 3u) {
    float tail = HalfErfc(Min(Max(x, -x) * 0.70710678f, 7.0f));
    return x * (x < 0.0f ? tail : 1.0f - tail);
  }
  return activation == 4u && x < 0.0f && IsFinite(x) ? 0.0f : x;
}

// Stores the result of sum `which`, which is below ColumnsOfFour().
FUNCTION void Finish(uint row, uint column, Quad sums, uint which) {
  uint width = NUMBER(kWidth);
  if (column >= width) return;
  float result =
      Activate(NUMBER(kFirstAttribute), Pick(sums, which) + LoadOr(ADDRESS(kBias), column, 0.0f));
  Address other = ADDRESS(kUpBiasOrResidual);
  if (Has(ADDRESS(kUpWeights))) {
    result *= Pick(sums, which + 2u) + LoadOr(other, column, 0.0f);
  } else if (Has(other)) {
    result += LoadFloat(At(RowAt(other, row, width), column));
  }
  if (Has(ADDRESS(kChoices))) {
    if (!IsFinite(LoadFloat(At(ADDRESS(kChoices), row)))) result = NotANumber();
  }
  StoreFloat(At(RowAt(ADDRESS(kResult), row, width), column), result);
}
