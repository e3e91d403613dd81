// What all kernels share.

FUNCTION Address At(Address base, uint index) { return base + Address(index) * Address(4u); }

FUNCTION Address RowAt(Address base, uint row, uint width) {
  return base + Address(row) * Address(width) * Address(4u);
}

FUNCTION bool Has(Address operand) { return operand != Address(0u); }

// These go by the bits, since a shader compiler may assume that every float is finite.
FUNCTION bool IsFinite(float x) { return (BitsOfFloat(x) & 0x7F800000u) != 0x7F800000u; }
FUNCTION float NotANumber() { return FloatOfBits(0x7FC00000u); }

// What a norm multiplies by. A sum of squares that has overflowed would make that 0.
FUNCTION float NormFactor(float variance, float epsilon) {
  return IsFinite(variance) ? 1.0f / Sqrt(variance + epsilon) : NotANumber();
}

FUNCTION float LoadOr(Address optional, uint index, float otherwise) {
  return Has(optional) ? LoadFloat(At(optional, index)) : otherwise;
}

// Elements from `first` on, which is a multiple of 4. Those past `length` are zeros.
FUNCTION Quad LoadQuadOf(Address row, uint first, uint length) {
  if ((uint(row) & 15u) == 0u && first + 4u <= length) return LoadQuad(At(row, first));
  Quad quad = Splat(0.0f);
  UNROLL for (uint i = 0u; i < 4u; ++i) {
    if (first + i < length) quad[i] = LoadFloat(At(row, first + i));
  }
  return quad;
}

// An index that is not known when compiling would move the quad out of its registers.
FUNCTION float Pick(Quad quad, uint i) {
  return i == 0u ? quad[0] : i == 1u ? quad[1] : i == 2u ? quad[2] : quad[3];
}

// One product after another, so that every kernel that uses it rounds alike.
FUNCTION float AddDot(float sum, Quad a, Quad b) {
  UNROLL for (uint i = 0u; i < 4u; ++i) sum = Fma(a[i], b[i], sum);
  return sum;
}

FUNCTION Quad AddScaled(Quad sums, Quad a, float b) {
  UNROLL for (uint i = 0u; i < 4u; ++i) sums[i] = Fma(a[i], b, sums[i]);
  return sums;
}

FUNCTION Quad QuadOfBits(Words bits) {
  return MakeQuad(FloatOfBits(bits[0]), FloatOfBits(bits[1]), FloatOfBits(bits[2]),
                  FloatOfBits(bits[3]));
}

FUNCTION Words BitsOfQuad(Quad quad) {
  return MakeWords(BitsOfFloat(quad[0]), BitsOfFloat(quad[1]), BitsOfFloat(quad[2]),
                   BitsOfFloat(quad[3]));
}

FUNCTION uint RowsCountedAt(Address row_count) {
  if (!Has(row_count)) return NUMBER(kRows);
  uint count = LoadWord(row_count);
  return count >= 0x80000000u ? 0u : Min(count, NUMBER(kRows));
}

FUNCTION uint LiveRows() { return RowsCountedAt(ADDRESS(kRowCount)); }

// A workgroup's subgroups take its kTasks tasks in turn. Vulkan promises that a subgroup works as
// one only where the whole workgroup does, so a subgroup without a task goes through the motions.
FUNCTION uint TaskTurns() { return Whole(NUMBER(kTasks), SUBGROUPS); }
FUNCTION uint OwnTask(uint turn) { return turn * SUBGROUPS + SUBGROUP; }

FUNCTION float RealAttribute() { return FloatOfBits(NUMBER(kFirstAttribute)); }

// These two are for all threads of the workgroup at once, and use its first kThreads shared quads.
FUNCTION Quad GroupSum(Quad value) {
  Quad own = SubgroupSum(value);
  Barrier();
  if (LANE == 0u) SHARED[SUBGROUP] = own;
  Barrier();
  Quad total = SHARED[0];
  for (uint i = 1u; i < SUBGROUPS; ++i) total = total + SHARED[i];
  return total;
}

FUNCTION Quad GroupMax(Quad value) {
  Quad own = SubgroupMax(value);
  Barrier();
  if (LANE == 0u) SHARED[SUBGROUP] = own;
  Barrier();
  Quad most = SHARED[0];
  for (uint i = 1u; i < SUBGROUPS; ++i) most = Max(most, SHARED[i]);
  return most;
}

// Whether this workgroup has work. The device counts its own kernels here.
FUNCTION bool Begin() {
  if (GROUP == 0u && THREAD == 0u && Has(ADDRESS(kCounter)))
    StoreWord(ADDRESS(kCounter), LoadWord(ADDRESS(kCounter)) + NUMBER(kCounted));
  return GROUP < NUMBER(kGroups);
}
