// The general ops on lines, which run along the middle axis of [o, n, i]. kLineThreads threads
// share a line, and neighbouring threads have neighbouring lines. Threads past the last line work
// on it too, so that they reach every barrier, and store nothing.

FUNCTION uint GroupLines() { return kThreads / NUMBER(kLineThreads); }
FUNCTION uint WantedLine() { return GROUP * GroupLines() + THREAD % GroupLines(); }
FUNCTION bool HasLine() { return WantedLine() < NUMBER(kCount); }
FUNCTION uint OwnLine() { return Min(WantedLine(), NUMBER(kCount) - 1u); }
FUNCTION uint FirstOfLine() { return THREAD / GroupLines(); }

// Where the thread's line starts in an operand whose lines have this length.
FUNCTION Address LineOf(Address operand, uint length) {
  return At(operand,
            OwnLine() / NUMBER(kWidth) * length * NUMBER(kWidth) + OwnLine() % NUMBER(kWidth));
}
FUNCTION Address Along(Address line, uint index) { return At(line, index * NUMBER(kWidth)); }

// Gives each thread the two words of the thread whose number differs by the bit `distance`.
FUNCTION Quad Swap(uint distance, uint first, uint second) {
  Barrier();
  SHARED[THREAD] = MakeQuad(FloatOfBits(first), FloatOfBits(second), 0.0f, 0.0f);
  Barrier();
  return SHARED[THREAD ^ distance];
}

FUNCTION uint CombineWords(uint function, uint a, uint b) {
  if (NUMBER(kElementType) == kI32) return CombineIntegers(function, a, b);
  return BitsOfFloat(CombineReals(function, FloatOfBits(a), FloatOfBits(b)));
}

FUNCTION uint CombineLine(uint function, uint own) {
  for (uint distance = GroupLines(); distance < kThreads; distance *= 2u)
    own = CombineWords(function, own, BitsOfFloat(Swap(distance, own, 0u)[0]));
  return own;
}

// The second attribute is what it divides by.
FUNCTION void Reduce() {
  Address x = LineOf(ADDRESS(1), NUMBER(kLength));
  uint result = LoadWord(Along(x, FirstOfLine()));
  for (uint j = FirstOfLine() + NUMBER(kLineThreads); j < NUMBER(kLength);
       j += NUMBER(kLineThreads))
    result = CombineWords(NUMBER(kFunction), result, LoadWord(Along(x, j)));
  result = CombineLine(NUMBER(kFunction), result);
  if (!HasLine() || FirstOfLine() > 0u) return;
  uint divisor = NUMBER(kSecondAttribute);
  StoreWord(LineOf(ADDRESS(2), 1u), NUMBER(kElementType) == kI32
                                        ? OfIntegers(kDivide, result, divisor, 0u)
                                        : BitsOfFloat(FloatOfBits(result) / float(divisor)));
}

// In dense_attention, a line has one query's products with the keys. The table has the strides of
// the bias by lane, head and query, and then the number of queries.
struct ScoreTerms {
  Address bias;
  Address mask;
};

FUNCTION ScoreTerms OwnTerms() {
  ScoreTerms terms;
  terms.bias = Address(0u);
  terms.mask = Address(0u);
  if (kType != kScores) return terms;
  Words table = TableRow(0u);
  uint batch = NUMBER(kFirstBatch) + OwnLine() / table[3];
  uint lane = batch / NUMBER(kHeads);
  uint start =
      lane * table[0] + batch % NUMBER(kHeads) * table[1] + OwnLine() % table[3] * table[2];
  if (Has(ADDRESS(4))) terms.bias = At(ADDRESS(4), start);
  if (Has(ADDRESS(5))) terms.mask = RowAt(ADDRESS(5), lane, NUMBER(kLength));
  return terms;
}

FUNCTION bool IsMasked(Address optional_mask, uint index) {
  return Has(optional_mask) && LoadWord(At(optional_mask, index)) == 0u;
}

FUNCTION float Score(Address line, ScoreTerms terms, uint index) {
  float x = LoadFloat(Along(line, index));
  if (kType != kScores) return x;
  if (IsMasked(terms.mask, index)) return MinusInfinity();
  return x * RealAttribute() + LoadOr(terms.bias, index, 0.0f);
}

// The result may be the input: a thread writes only the elements that it reads.
FUNCTION void Softmax() {
  Address x = LineOf(ADDRESS(1), NUMBER(kLength));
  ScoreTerms terms = OwnTerms();
  float highest = MinusInfinity();
  for (uint j = FirstOfLine(); j < NUMBER(kLength); j += NUMBER(kLineThreads))
    highest = Higher(highest, Score(x, terms, j));
  highest = FloatOfBits(CombineLine(kMaximum, BitsOfFloat(highest)));
  float total = 0.0f;
  for (uint j = FirstOfLine(); j < NUMBER(kLength); j += NUMBER(kLineThreads))
    total += Exponential(Score(x, terms, j) - highest);
  total = FloatOfBits(CombineLine(kAdd, BitsOfFloat(total)));
  if (!HasLine()) return;
  bool sees_nothing = kType == kScores && BitsOfFloat(highest) == BitsOfFloat(MinusInfinity());
  bool takes_log = kType != kScores && NUMBER(kFirstAttribute) != 0u;
  float log_total = takes_log ? Logarithm(total) : 0.0f;
  Address to = LineOf(ADDRESS(2), NUMBER(kLength));
  for (uint j = FirstOfLine(); j < NUMBER(kLength); j += NUMBER(kLineThreads)) {
    float lead = Score(x, terms, j) - highest;
    StoreFloat(Along(to, j), sees_nothing ? 0.0f
                             : takes_log  ? lead - log_total
                                          : Exponential(lead) / total);
  }
}

// A word that is higher for an element that top_k keeps sooner.
FUNCTION uint MeritOf(uint bits) {
  uint merit = bits ^ 0x80000000u;
  if (NUMBER(kElementType) != kI32) {
    merit = IsNan(FloatOfBits(bits)) ? 0xFFFFFFFFu
                                     : 0x80000000u + Negated(bits & 0x7FFFFFFFu, int(bits) < 0);
  }
  return NUMBER(kFirstAttribute) != 0u ? ~merit : merit;
}

// An element's standing has its merit, and below that the complement of its index. So no two are
// equal and none is 0. Each round finds the highest below that of the round before.
FUNCTION void TopK() {
  Address x = LineOf(ADDRESS(1), NUMBER(kLength));
  Address last = Address(0u);
  for (uint place = 0u; place < NUMBER(kResultLength); ++place) {
    Address best = Address(0u);
    for (uint j = FirstOfLine(); j < NUMBER(kLength); j += NUMBER(kLineThreads)) {
      Address standing = Joined(MeritOf(LoadWord(Along(x, j))), ~j);
      if (standing > best && (place == 0u || standing < last)) best = standing;
    }
    for (uint distance = GroupLines(); distance < kThreads; distance *= 2u) {
      Quad words = Swap(distance, uint(best >> 32), uint(best));
      Address other = Joined(BitsOfFloat(words[0]), BitsOfFloat(words[1]));
      if (other > best) best = other;
    }
    last = best;
    if (HasLine() && FirstOfLine() == 0u) {
      uint index = Min(~uint(best), NUMBER(kLength) - 1u);
      StoreWord(Along(LineOf(ADDRESS(2), NUMBER(kResultLength)), place), LoadWord(Along(x, index)));
      StoreWord(Along(LineOf(ADDRESS(3), NUMBER(kResultLength)), place), index);
    }
  }
}
