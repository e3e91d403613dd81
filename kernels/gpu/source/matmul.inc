// What the matmul's kernels share: all of its floating-point arithmetic, so that they agree in
// every bit. Against quantized weights, activations are quantized too. The products of a block are
// then whole numbers, whose sum is the same on any unit and in any order.

FUNCTION bool IsGated() { return Has(ADDRESS(kUpWeights)); }
FUNCTION bool IsDense() { return NUMBER(kSlotCount) == 0u; }
FUNCTION uint DepthBlocks() { return Whole(NUMBER(kDepth), 32u); }

// A thread for each block of each row of the input. The result is the matmul's kInput.
FUNCTION void Quantize() {
  uint index = GROUP * kThreads + THREAD;
  uint row = index / DepthBlocks();
  if (row >= LiveRows() * NUMBER(kChoiceCount) / NUMBER(kChoicesPerInput)) return;
  Address x = RowAt(ADDRESS(kInput), row, NUMBER(kDepth));
  Quad values[8];
  uint largest = 0u;  // As bits, which order NaNs above all numbers.
  UNROLL for (uint i = 0u; i < 8u; ++i) {
    values[i] = LoadQuadOf(x, index % DepthBlocks() * 32u + 4u * i, NUMBER(kDepth));
    UNROLL for (uint j = 0u; j < 4u; ++j) largest =
        Max(largest, BitsOfFloat(values[i][j]) & 0x7FFFFFFFu);
  }
  float magnitude = FloatOfBits(largest);
  bool has_levels = IsFinite(magnitude) && magnitude > 1e-30f;
  float scale = IsFinite(magnitude) ? magnitude / 127.0f : NotANumber();
  float inverse = has_levels ? 1.0f / scale : 0.0f;
  Address to = ADDRESS(kResult) + Address(index) * Address(kQuantizedBlockBytes);
  int total = 0;
  UNROLL for (uint unit = 0u; unit < 2u; ++unit) {
    Words words = MakeWords(0u, 0u, 0u, 0u);
    UNROLL for (uint i = 0u; i < 16u; ++i) {
      int level = has_levels ? int(Round(values[4u * unit + i / 4u][i % 4u] * inverse)) : 0;
      total += level;
      words[i / 4u] |= (uint(level) & 255u) << (i % 4u * 8u);
    }
    StoreWords(At(to, 4u * unit), words);
  }
  StoreQuad(At(to, 8u), MakeQuad(scale, scale * float(total), 0.0f, 0.0f));
}

// The activations for a row of the result.
FUNCTION Address InputRow(uint row) {
  uint words = IsQuantized(kType) ? DepthBlocks() * (kQuantizedBlockBytes / 4u) : NUMBER(kDepth);
  return RowAt(ADDRESS(kInput), row / NUMBER(kChoicesPerInput), words);
}

FUNCTION Block LoadInputs(Address row, uint index) {
  Address at = row + Address(index * kQuantizedBlockBytes);
  Block block;
  block.levels[0] = LoadWords(at);
  block.levels[1] = LoadWords(At(at, 4u));
  Words factors = LoadTwoWords(At(at, 8u));
  block.scale = FloatOfBits(factors[0]);
  block.other = FloatOfBits(factors[1]);
  return block;
}

// The weights for a column of the result. Past the last, it gives the last.
FUNCTION Address WeightsOf(bool is_up, uint slot, uint column) {
  uint depth = NUMBER(kDepth);
  Address bytes =
      WeightRow(kType, Address(0u), depth, Whole(NUMBER(kWidth), kPanelRows) * kPanelRows);
  Address matrix = (is_up ? ADDRESS(kUpWeights) : ADDRESS(kWeights)) +
                   Address(slot) * ((bytes + Address(255u)) & ~Address(255u));
  return WeightRow(kType, matrix, depth, Min(column, NUMBER(kWidth) - 1u));
}

// Adds the 16 products of signed bytes. The fast form uses the device's instruction for that.
FUNCTION int AddByteDot(bool is_fast, int sum, Words a, Words b) {
#ifdef HAS_FAST_KERNELS
  if (is_fast) {
    UNROLL for (uint i = 0u; i < 4u; ++i) sum = FastDot(a[i], b[i], sum);
    return sum;
  }
#endif
  UNROLL for (uint i = 0u; i < 16u; ++i) sum +=
      SignedByte(a[i / 4u], i % 4u) * SignedByte(b[i / 4u], i % 4u);
  return sum;
}

// `products` is the sum over the block. In Q6_K it is that over the first half, and `later` is that
// over the second.
FUNCTION float AddBlock(float sum, int products, int later, Block weights, Block inputs) {
  sum = Fma(float(products), weights.scale * inputs.scale, sum);
  if (kType == kQ6K) return Fma(float(later), weights.other * inputs.scale, sum);
  return LevelOffset(kType) == 0u ? Fma(weights.other, inputs.other, sum) : sum;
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

// Stores one element of the result. `up_sum` counts only if the matmul is gated.
FUNCTION void Finish(uint row, uint column, float sum, float up_sum) {
  uint width = NUMBER(kWidth);
  if (column >= width) return;
  float result = Activate(NUMBER(kFirstAttribute), sum + LoadOr(ADDRESS(kBias), column, 0.0f));
  Address other = ADDRESS(kUpBiasOrResidual);
  if (IsGated()) {
    result *= up_sum + LoadOr(other, column, 0.0f);
  } else if (Has(other)) {
    result += LoadFloat(At(RowAt(other, row, width), column));
  }
  if (Has(ADDRESS(kChoices))) {
    if (!IsFinite(LoadFloat(At(ADDRESS(kChoices), row)))) result = NotANumber();
  }
  StoreFloat(At(RowAt(ADDRESS(kResult), row, width), column), result);
}
