// The light ops. A workgroup takes a row, or a stretch of one. Operands go as in docs/ops.md.

FUNCTION uint OwnRow() { return GROUP / Whole(NUMBER(kWidth), kStretch); }
FUNCTION uint StretchStart() { return GROUP % Whole(NUMBER(kWidth), kStretch) * kStretch; }
// 0 in a row that is not live.
FUNCTION uint StretchEnd() {
  return OwnRow() < LiveRows() ? Min(StretchStart() + kStretch, NUMBER(kWidth)) : 0u;
}

FUNCTION Address OwnRowOf(Address optional, uint width) {
  return Has(optional) ? RowAt(optional, OwnRow(), width) : optional;
}

// The table's type is the first attribute.
FUNCTION void Embed() {
  uint width = NUMBER(kWidth);
  uint first = StretchStart() + 16u * THREAD;
  if (first >= StretchEnd()) return;
  uint type = NUMBER(kFirstAttribute);
  uint id = Has(ADDRESS(1)) ? LoadWord(At(ADDRESS(1), OwnRow())) : OwnRow() % NUMBER(kDepth);
  bool exists = id < NUMBER(kDepth);
  Unit unit =
      DecodeUnit(type, WeightRow(type, ADDRESS(2), width, exists ? id : 0u), width, first / 16u);
  UNROLL for (uint i = 0u; i < 16u; ++i) {
    if (first + i >= width) break;
    float value = exists ? unit.values[i / 4u][i % 4u] : 0.0f;
    StoreFloat(At(OwnRowOf(ADDRESS(4), width), first + i),
               value + LoadOr(OwnRowOf(ADDRESS(3), width), first + i, 0.0f));
  }
}

FUNCTION void Gather() {
  uint width = NUMBER(kWidth);
  uint id = LoadWord(At(ADDRESS(1), OwnRow()));
  Address from = id < NUMBER(kDepth) ? RowAt(ADDRESS(2), id, width) : Address(0u);
  Address to = OwnRowOf(ADDRESS(3), width);
  bool is_aligned = Has(from) && ((uint(from) | uint(to)) & 15u) == 0u && width % 4u == 0u;
  uint end = StretchEnd();
  if (is_aligned) {
    for (uint i = StretchStart() + 4u * THREAD; i < end; i += 4u * kThreads)
      StoreQuad(At(to, i), LoadQuad(At(from, i)));
    return;
  }
  for (uint i = StretchStart() + THREAD; i < end; i += kThreads)
    StoreFloat(At(to, i), LoadOr(from, i, 0.0f));
}

FUNCTION void Concat() {
  uint left = NUMBER(kDepth);
  uint end = StretchEnd();
  for (uint i = StretchStart() + THREAD; i < end; i += kThreads) {
    Address from = i < left ? At(OwnRowOf(ADDRESS(1), left), i)
                            : At(OwnRowOf(ADDRESS(2), NUMBER(kWidth) - left), i - left);
    StoreFloat(At(OwnRowOf(ADDRESS(3), NUMBER(kWidth)), i), LoadFloat(from));
  }
}

FUNCTION void Mix() {
  uint width = NUMBER(kWidth);
  uint count = NUMBER(kDepth);
  uint end = StretchEnd();
  for (uint i = StretchStart() + THREAD; i < end; i += kThreads) {
    float sum = LoadOr(OwnRowOf(ADDRESS(3), width), i, 0.0f);
    for (uint pair = OwnRow() * count; pair < (OwnRow() + 1u) * count; ++pair)
      sum += LoadOr(ADDRESS(2), pair, 1.0f) * LoadFloat(At(RowAt(ADDRESS(1), pair, width), i));
    StoreFloat(At(OwnRowOf(ADDRESS(4), width), i), sum);
  }
}

// The mean of a row's distances from `centre`, or of their squares. For the whole workgroup at
// once.
FUNCTION float MeanOverRow(Address x, float centre, bool squares) {
  uint width = NUMBER(kWidth);
  float sum = 0.0f;
  for (uint first = 4u * THREAD; first < width; first += 16u * kThreads) {
    Quad quads[4];
    UNROLL for (uint i = 0u; i < 4u; ++i) quads[i] =
        LoadQuadOf(x, first + 4u * kThreads * i, width);
    UNROLL for (uint i = 0u; i < 16u; ++i) {
      bool exists = first + i / 4u * 4u * kThreads + i % 4u < width;
      float distance_from = exists ? quads[i / 4u][i % 4u] - centre : 0.0f;
      sum = Fma(distance_from, squares ? distance_from : 1.0f, sum);
    }
  }
  return GroupSum(Splat(sum))[0] / float(width);
}

// Operands 2 and 3 are the weight and the bias, and the second attribute says whether it takes away
// the mean. It reads the whole row, and writes one of its `parts`.
FUNCTION void Normalize(Address x, Address to, uint part, uint parts) {
  float mean = 0.0f;
  if (NUMBER(kSecondAttribute) != 0u) mean = MeanOverRow(x, 0.0f, false);
  float factor = NormFactor(MeanOverRow(x, mean, true), RealAttribute());
  for (uint i = part * kThreads + THREAD; i < NUMBER(kWidth); i += parts * kThreads) {
    StoreFloat(At(to, i), (LoadFloat(At(x, i)) - mean) * factor * LoadFloat(At(ADDRESS(2), i)) +
                              LoadOr(ADDRESS(3), i, 0.0f));
  }
}

FUNCTION void Norm() {
  uint row = GROUP / NUMBER(kParts);
  if (row >= LiveRows()) return;
  Normalize(RowAt(ADDRESS(1), row, NUMBER(kWidth)), RowAt(ADDRESS(4), row, NUMBER(kWidth)),
            GROUP % NUMBER(kParts), NUMBER(kParts));
}

FUNCTION void Pool() {
  if (GROUP >= LiveRows()) return;
  uint width = NUMBER(kWidth);
  uint length = NUMBER(kDepth);
  uint most = NUMBER(kFirstAttribute) != 0u ? 1u : length;
  Address to = RowAt(ADDRESS(3), GROUP, width);
  float squares = 0.0f;
  for (uint i = THREAD; i < width; i += kThreads) {
    float sum = 0.0f;
    uint count = 0u;
    for (uint row = GROUP * length; row < (GROUP + 1u) * length && count < most; ++row) {
      if (LoadWord(At(ADDRESS(2), row)) == 0u) continue;
      sum += LoadFloat(At(RowAt(ADDRESS(1), row, width), i));
      ++count;
    }
    sum /= float(Max(count, 1u));
    squares += sum * sum;
    StoreFloat(At(to, i), sum);
  }
  if (NUMBER(kSecondAttribute) == 0u) return;
  squares = GroupSum(Splat(squares))[0];
  float size = IsFinite(squares) ? Max(Sqrt(squares), 1e-12f) : NotANumber();
  for (uint i = THREAD; i < width; i += kThreads)
    StoreFloat(At(to, i), LoadFloat(At(to, i)) / size);
}

// Every subgroup does it all, with no barrier. Thread 0 alone stores a finite row.
FUNCTION void Route() {
  if (GROUP >= LiveRows()) return;
  uint experts = NUMBER(kDepth);
  uint count = NUMBER(kWidth);
  Address scores = RowAt(ADDRESS(1), GROUP, experts);
  Address gates = RowAt(ADDRESS(3), GROUP, count);
  float flaws = 0.0f;
  for (uint i = LANE; i < experts; i += LANES)
    flaws += IsFinite(LoadFloat(At(scores, i))) ? 0.0f : 1.0f;
  if (SubgroupSum(Splat(flaws))[0] > 0.0f) {
    for (uint j = THREAD; j < count; j += kThreads) {
      StoreFloat(At(RowAt(ADDRESS(2), GROUP, count), j), -1.0f);
      StoreFloat(At(gates, j), NotANumber());
    }
    return;
  }
  float highest = 0.0f;
  float total = 0.0f;
  float last_score = 0.0f;
  uint last = 0u;
  for (uint j = 0u; j < count; ++j) {
    float best_score = -3e38f;
    uint best = experts;
    for (uint i = LANE; i < experts; i += LANES) {
      float score = LoadFloat(At(scores, i));
      bool is_left = j == 0u || score < last_score || (score == last_score && i > last);
      if (!is_left || !(score > best_score)) continue;
      best_score = score;
      best = i;
    }
    last_score = SubgroupMax(Splat(best_score))[0];
    last = uint(-SubgroupMax(Splat(-float(best_score == last_score ? best : experts)))[0]);
    if (j == 0u) highest = last_score;
    float gate = last < experts ? Exp(last_score - highest) : 0.0f;
    total += gate;
    if (THREAD == 0u) {
      StoreFloat(At(RowAt(ADDRESS(2), GROUP, count), j),
                 last < experts ? float(last) - float(NUMBER(kSecondAttribute)) : -1.0f);
      StoreFloat(At(gates, j), gate);
    }
  }
  if (NUMBER(kFirstAttribute) == 0u) {
    total = 0.0f;
    for (uint i = LANE; i < experts; i += LANES) total += Exp(LoadFloat(At(scores, i)) - highest);
    total = SubgroupSum(Splat(total))[0];
  }
  for (uint j = 0u; j < count && THREAD == 0u; ++j)
    StoreFloat(At(gates, j), LoadFloat(At(gates, j)) / total);
}

// `along` is the step between a line's elements, and `across` that between lines.
FUNCTION void NormalizeLines(Address matrix, uint along, uint across, float added) {
  for (uint line = 0u; line < NUMBER(kWidth); ++line) {
    Address first = At(matrix, line * across);
    float sum = added;
    for (uint i = 0u; i < NUMBER(kWidth); ++i) sum += LoadFloat(At(first, i * along));
    for (uint i = 0u; i < NUMBER(kWidth); ++i)
      StoreFloat(At(first, i * along), LoadFloat(At(first, i * along)) / sum);
  }
}

// The matrices are tiny, so a thread takes a whole one.
FUNCTION void Sinkhorn() {
  uint row = GROUP * kThreads + THREAD;
  if (row >= LiveRows()) return;
  uint size = NUMBER(kWidth);
  Address x = RowAt(ADDRESS(1), row, size * size);
  Address to = RowAt(ADDRESS(2), row, size * size);
  for (uint first = 0u; first < size * size; first += size) {
    float highest = LoadFloat(At(x, first));
    for (uint i = first; i < first + size; ++i) highest = Max(highest, LoadFloat(At(x, i)));
    for (uint i = first; i < first + size; ++i) {
      float value = LoadFloat(At(x, i));
      StoreFloat(At(to, i), IsFinite(value) ? Exp(value - highest) : NotANumber());
    }
  }
  NormalizeLines(to, 1u, size, 0.0f);
  for (uint i = 0u; i < size * size; ++i)
    StoreFloat(At(to, i), LoadFloat(At(to, i)) + RealAttribute());
  for (uint turn = 0u; turn <= NUMBER(kSecondAttribute); ++turn) {
    if (turn > 0u) NormalizeLines(to, 1u, size, RealAttribute());
    NormalizeLines(to, size, 1u, RealAttribute());
  }
}
