// The general ops in which a thread makes one element of the result, or one word of it.

FUNCTION uint OwnElement() { return GROUP * kThreads + THREAD; }

FUNCTION Words TableRow(uint row) { return LoadWords(At(ADDRESS(kTable), 4u * row)); }

struct Offsets {
  uint of[3];
};

// A row of the table is an axis, from the last to the first: its extent, and a stride for each of
// three operands. A negative stride wraps around.
FUNCTION Offsets OwnOffsets() {
  Offsets offsets;
  UNROLL for (uint i = 0u; i < 3u; ++i) offsets.of[i] = 0u;
  uint rest = OwnElement();
  for (uint axis = 0u; axis < NUMBER(kLength); ++axis) {
    Words row = TableRow(axis);
    uint outer = 0u;
    if (axis + 1u < NUMBER(kLength)) outer = rest / row[0];
    UNROLL for (uint i = 0u; i < 3u; ++i) offsets.of[i] += (rest - outer * row[0]) * row[i + 1u];
    rest = outer;
  }
  return offsets;
}

FUNCTION uint OfWords(uint function, uint first, uint second, uint third) {
  if (kType == kI32) return OfIntegers(function, first, second, third);
  float a = FloatOfBits(first);
  float b = FloatOfBits(second);
  if (kType == kSeries) return BitsOfFloat(BySeries(function, a, b));
  if (IsComparison(function)) return IsNan(a) || IsNan(b) ? 0u : Compare(function, a < b, a == b);
  return BitsOfFloat(OfReals(function, a, b));
}

FUNCTION void Elementwise() {
  if (OwnElement() >= NUMBER(kCount)) return;
  Offsets offsets = OwnOffsets();
  uint a = LoadWord(At(ADDRESS(1), offsets.of[0]));
  uint b = Has(ADDRESS(2)) ? LoadWord(At(ADDRESS(2), offsets.of[1])) : 0u;
  uint c = kType == kI32 && Has(ADDRESS(3)) ? LoadWord(At(ADDRESS(3), offsets.of[2])) : 0u;
  StoreWord(At(ADDRESS(4), OwnElement()), OfWords(NUMBER(kFunction), a, b, c));
}

FUNCTION void Copy() {
  if (OwnElement() >= NUMBER(kCount)) return;
  Offsets offsets = OwnOffsets();
  StoreWord(At(ADDRESS(2), NUMBER(kSecondAttribute) + offsets.of[1]),
            LoadWord(At(ADDRESS(1), NUMBER(kFirstAttribute) + offsets.of[0])));
}

// To the nearest f16, and of two to the even one. PackHalves may round otherwise.
FUNCTION uint HalfBits(float x) {
  uint bits = MagnitudeBits(x);
  uint result = (bits - 0x38000000u + 0xFFFu + (bits >> 13 & 1u)) >> 13;
  if (bits < 0x38800000u) result = uint(RoundToEven(Magnitude(x) * 16777216.0f));
  if (bits >= 0x47800000u) result = IsNan(x) ? 0x7E00u : 0x7C00u;
  return result | (BitsOfFloat(x) >> 16 & 0x8000u);
}

FUNCTION uint Saturated(float x) {
  if (IsNan(x)) return 0u;
  return Magnitude(x) < 2147483648.0f ? uint(int(x)) : 0x7FFFFFFFu + (BitsOfFloat(x) >> 31);
}

FUNCTION bool IsReal(uint type) { return type == kF32 || type == kF16; }

// The bits of an f32 if the type is real, and else those of an i32.
FUNCTION uint LoadWidened(uint type, Address x, uint index) {
  if (type == kF32 || type == kI32) return LoadWord(At(x, index));
  if (type == kF16)
    return BitsOfFloat(Halves(LoadWord(At(x, index / 2u)) >> (index % 2u * 16u), 0u)[0]);
  if (type == kI64) {
    uint low = LoadWord(At(x, 2u * index));
    uint high = LoadWord(At(x, 2u * index + 1u));
    return high + (low >> 31) == 0u ? low : 0x7FFFFFFFu + (high >> 31);
  }
  uint level = LoadWord(At(x, index / 4u)) >> (index % 4u * 8u) & 255u;
  return type == kU8 ? level : type == kI8 ? (level ^ 128u) - 128u : Min(level, 1u);
}

FUNCTION uint Converted(uint bits, bool is_real, uint type) {
  float real = is_real ? FloatOfBits(bits) : float(int(bits));
  if (IsReal(type)) return type == kF32 ? BitsOfFloat(real) : HalfBits(real);
  if (type == kBool) return Min(MagnitudeBits(real), 1u);
  uint whole = is_real ? Saturated(real) : bits;
  return type == kI8 || type == kU8 ? whole & 255u : whole;
}

// The first attribute is the result's type, and kWidth says how many of its elements a thread
// makes.
FUNCTION void Cast() {
  uint first = OwnElement() * NUMBER(kWidth);
  if (first >= NUMBER(kCount)) return;
  uint from = NUMBER(kElementType);
  uint to = NUMBER(kFirstAttribute);
  uint word = 0u;
  for (uint i = 0u; i < NUMBER(kWidth) && first + i < NUMBER(kCount); ++i) {
    word |= Converted(LoadWidened(from, ADDRESS(1), first + i), IsReal(from), to)
            << (i * 32u / NUMBER(kWidth));
  }
  StoreWord(At(ADDRESS(2), to == kI64 ? 2u * first : OwnElement()), word);
  if (to == kI64) StoreWord(At(ADDRESS(2), 2u * first + 1u), 0u - (word >> 31));
}

// In `take` and `resize`, the thread's element is [o][m][i]. These give m, and x[o][id][i].
FUNCTION uint OwnPlace() { return OwnElement() / NUMBER(kWidth) % NUMBER(kResultLength); }
FUNCTION Address SourceAt(uint id) {
  uint outer = OwnElement() / NUMBER(kWidth) / NUMBER(kResultLength);
  return At(ADDRESS(1),
            (outer * NUMBER(kLength) + id) * NUMBER(kWidth) + OwnElement() % NUMBER(kWidth));
}

FUNCTION void Take() {
  if (OwnElement() >= NUMBER(kCount)) return;
  uint id = LoadWord(At(ADDRESS(2), OwnPlace()));
  if (int(id) < 0) id += NUMBER(kLength);
  StoreWord(At(ADDRESS(3), OwnElement()), id < NUMBER(kLength) ? LoadWord(SourceAt(id)) : 0u);
}

FUNCTION void Resize() {
  if (OwnElement() >= NUMBER(kCount)) return;
  uint first = OwnPlace() * NUMBER(kTaps);
  float sum = 0.0f;
  for (uint tap = first; tap < first + NUMBER(kTaps); ++tap) {
    uint id = LoadWord(At(ADDRESS(2), tap));
    if (id < NUMBER(kLength)) sum += LoadFloat(At(ADDRESS(3), tap)) * LoadFloat(SourceAt(id));
  }
  StoreFloat(At(ADDRESS(4), OwnElement()), sum);
}
