// store_entries, latent_attention and select_entries. An entry has kDepth elements, in whole quads.
//
// Row 0 of the table describes the op's cache, and row 1 the blocks of a latent_attention: the
// pages of a lane, the entries of a page, the pages that exist, and the length of a block. Row 2
// has the address of the sinks.

FUNCTION Words CacheOf(bool is_blocks) {
  return LoadWords(At(ADDRESS(kTable), is_blocks ? 4u : 0u));
}

// The row's position plus one, or 0 if it is masked.
FUNCTION uint TokensOf(uint row) {
  uint position = LoadWord(At(ADDRESS(2), row));
  return position < 0x80000000u ? position + 1u : 0u;
}

FUNCTION uint VisibleEntries(bool is_blocks, uint row) {
  Words cache = CacheOf(is_blocks);
  return Min(TokensOf(row) / cache[3], cache[0] * cache[1]);
}

// 0 if the entry is past the table, or its page does not exist.
FUNCTION Address EntryAt(bool is_blocks, uint row, uint entry) {
  Words cache = CacheOf(is_blocks);
  if (entry / cache[1] >= cache[0]) return Address(0u);
  Address pages = RowAt(is_blocks ? ADDRESS(5) : ADDRESS(3), row / NUMBER(kLaneRows), cache[0]);
  uint page = LoadWord(At(pages, entry / cache[1]));
  if (page >= cache[2]) return Address(0u);
  return (is_blocks ? ADDRESS(6) : ADDRESS(4)) +
         (Address(page) * Address(cache[1]) + Address(entry % cache[1])) *
             Address(Whole(NUMBER(kDepth), 4u) * KvQuadBytes(kType));
}

FUNCTION Address QuadOfEntry(Address entry, uint quad) {
  return entry + Address(quad * KvQuadBytes(kType));
}

FUNCTION float DotWithEntry(Address query, Address entry) {
  float sum = 0.0f;
  for (uint quad = 0u; quad < Whole(NUMBER(kDepth), 4u); ++quad)
    sum = AddDot(sum, LoadQuadOf(query, 4u * quad, NUMBER(kDepth)),
                 LoadFromPage(QuadOfEntry(entry, quad)));
  return sum;
}

// A workgroup for each row.
FUNCTION void StoreEntries() {
  if (THREAD == 0u) StoreWord(At(ADDRESS(5), GROUP), LoadWord(At(ADDRESS(2), GROUP)));
  uint tokens = TokensOf(GROUP);
  uint block_length = CacheOf(false)[3];
  if (tokens == 0u || tokens % block_length != 0u) return;
  Address entry = EntryAt(false, GROUP, tokens / block_length - 1u);
  Address x = RowAt(ADDRESS(1), GROUP, NUMBER(kDepth));
  for (uint quad = THREAD; Has(entry) && quad < Whole(NUMBER(kDepth), 4u); quad += kThreads)
    StoreInPage(QuadOfEntry(entry, quad), LoadQuadOf(x, 4u * quad, NUMBER(kDepth)));
}

// The block that a row of a latent_attention sees at `index` of its list, or 0.
FUNCTION Address ListedBlock(uint row, uint index) {
  if (!Has(ADDRESS(7))) return EntryAt(true, row, index);
  float number = LoadFloat(At(RowAt(ADDRESS(7), row, NUMBER(kListed)), index));
  if (!IsFinite(number) || number < 0.0f || number >= float(VisibleEntries(true, row)))
    return Address(0u);
  return EntryAt(true, row, uint(number));
}

// An address as three whole numbers that floats hold exactly, and a weight.
FUNCTION Quad WeighedEntry(Address entry, float weight) {
  return MakeQuad(float(uint(entry) & 0xFFFFFFu), float(uint(entry >> 24u) & 0xFFFFFFu),
                  float(uint(entry >> 48u)), weight);
}

FUNCTION Address EntryOf(Quad weighed) {
  return Address(uint(weighed[0])) | Address(uint(weighed[1])) << 24u |
         Address(uint(weighed[2])) << 48u;
}

// Fades this thread's quads of the sums at `to`, and adds the entries that the workgroup has
// shared.
FUNCTION void AddEntries(Address to, uint count, float fading) {
  for (uint quad = THREAD; quad < Whole(NUMBER(kWidth), 4u); quad += kThreads) {
    Quad sums = LoadQuadOf(to, 4u * quad, NUMBER(kWidth)) * fading;
    for (uint other = 0u; other < count; ++other) {
      Quad weighed = SHARED[kThreads + other];
      if (Has(EntryOf(weighed)))
        sums = AddScaled(sums, LoadFromPage(QuadOfEntry(EntryOf(weighed), quad)), weighed[3]);
    }
    UNROLL for (uint i = 0u; i < 4u; ++i) {
      if (4u * quad + i < NUMBER(kWidth)) StoreFloat(At(to, 4u * quad + i), sums[i]);
    }
  }
}

// Element `index` of those that a thread sums. They are whole quads, kThreads apart.
FUNCTION uint OwnElement(uint index) { return 4u * (index / 4u * kThreads + THREAD) + index % 4u; }

// A workgroup for each head of each row, with an online softmax. The sums are kept in the result,
// which is at address 8, so an entry may have any width.
FUNCTION void LatentAttention() {
  uint row = GROUP / NUMBER(kHeadCount);
  uint tokens = TokensOf(row);
  uint end = VisibleEntries(false, row);
  uint begin = NUMBER(kMode) > 0u ? Min(tokens - Min(tokens, NUMBER(kMode)), end) : 0u;
  uint blocks = tokens == 0u ? 0u : Has(ADDRESS(7)) ? NUMBER(kListed) : VisibleEntries(true, row);
  uint count = end - begin + blocks;
  Address query = RowAt(ADDRESS(1), GROUP, NUMBER(kDepth));
  Address to = RowAt(ADDRESS(8), GROUP, NUMBER(kWidth));
  for (uint i = 0u; OwnElement(i) < NUMBER(kWidth); ++i) StoreFloat(At(to, OwnElement(i)), 0.0f);

  Words halves = LoadWords(At(ADDRESS(kTable), 8u));
  Address sinks = Joined(halves[0], halves[1]);
  float highest = LoadOr(sinks, GROUP % NUMBER(kHeadCount), -1e30f);
  float total = Has(sinks) && THREAD == 0u ? 1.0f : 0.0f;
  float flaws = 0.0f;
  for (uint i = THREAD; Has(ADDRESS(7)) && i < blocks; i += kThreads)
    flaws += IsFinite(LoadFloat(At(RowAt(ADDRESS(7), row, blocks), i))) ? 0.0f : 1.0f;
  for (uint start = 0u; start < count; start += kThreads) {
    uint index = start + THREAD;
    Address entry = index >= count        ? Address(0u)
                    : index < end - begin ? EntryAt(false, row, begin + index)
                                          : ListedBlock(row, index - (end - begin));
    float score = Has(entry) ? DotWithEntry(query, entry) * RealAttribute() : -1e30f;
    if (!IsFinite(score)) {
      flaws += 1.0f;
      score = -1e30f;
    }
    float higher = Max(highest, GroupMax(Splat(score))[0]);
    float fading = Exp(Max(highest - higher, -87.0f));
    float weight = Has(entry) ? Exp(Max(score - higher, -87.0f)) : 0.0f;
    total = total * fading + weight;
    highest = higher;
    SHARED[kThreads + THREAD] = WeighedEntry(entry, weight);
    Barrier();
    AddEntries(to, Min(kThreads, count - start), fading);
  }
  Quad all = GroupSum(MakeQuad(total, flaws, 0.0f, 0.0f));
  for (uint i = 0u; OwnElement(i) < NUMBER(kWidth); ++i) {
    Address at = At(to, OwnElement(i));
    StoreFloat(at, all[1] > 0.0f ? NotANumber() : all[0] == 0.0f ? 0.0f : LoadFloat(at) / all[0]);
  }
}

// A number that is above 0, and that orders finite scores as they are ordered.
FUNCTION uint RankOf(float score) {
  uint magnitude = BitsOfFloat(score) & 0x7FFFFFFFu;
  return BitsOfFloat(score) == magnitude ? 0x80000000u + magnitude : 0x80000000u - magnitude;
}

// How many of the ranks from `first` to `end` are above `bar`, and how many equal it.
FUNCTION Quad CountRanks(Address ranks, uint first, uint end, uint bar) {
  Quad counts = Splat(0.0f);
  for (uint i = first; i < end; ++i) {
    uint rank = LoadWord(At(ranks, i));
    counts[0] += rank > bar ? 1.0f : 0.0f;
    counts[1] += rank == bar && rank > 0u ? 1.0f : 0.0f;
  }
  return counts;
}

// A workgroup for each row. Each thread scores a run of entries into scratch. They find the lowest
// rank that is kept bit by bit, and then each lists what it keeps after those of earlier threads.
FUNCTION void SelectEntries() {
  uint count = VisibleEntries(false, GROUP);
  uint first = Min(THREAD * Whole(count, kThreads), count);
  uint end = Min(first + Whole(count, kThreads), count);
  Address ranks = RowAt(ADDRESS(kScratch), GROUP, CacheOf(false)[0] * CacheOf(false)[1]);
  float flaws = 0.0f;
  for (uint i = first; i < end; ++i) {
    Address entry = EntryAt(false, GROUP, i);
    float score = 0.0f;
    for (uint head = 0u; Has(entry) && head < NUMBER(kHeadCount); ++head) {
      uint pair = GROUP * NUMBER(kHeadCount) + head;
      float product = DotWithEntry(RowAt(ADDRESS(1), pair, NUMBER(kDepth)), entry);
      float weight = LoadFloat(At(ADDRESS(5), pair));
      if (!IsFinite(product) || !IsFinite(weight)) flaws += 1.0f;
      score += weight * Max(product, 0.0f);
    }
    if (!IsFinite(score)) flaws += 1.0f;
    StoreWord(At(ranks, i), Has(entry) ? RankOf(score) : 0u);
  }
  bool is_finite = GroupSum(Splat(flaws))[0] == 0.0f;

  uint bar = 0u;
  for (uint bit = 0x80000000u; bit > 0u && count > NUMBER(kWidth); bit /= 2u) {
    Quad counts = GroupSum(CountRanks(ranks, first, end, bar | bit));
    if (counts[0] + counts[1] >= float(NUMBER(kWidth))) bar |= bit;
  }
  SHARED[kThreads + THREAD] = CountRanks(ranks, first, end, bar);
  Barrier();
  Quad before = Splat(0.0f);
  Quad all = Splat(0.0f);
  for (uint other = 0u; other < kThreads; ++other) {
    if (other == THREAD) before = all;
    all = all + SHARED[kThreads + other];
  }
  uint ties = Min(NUMBER(kWidth) - uint(all[0]), uint(all[1]));
  uint tied = uint(before[1]);
  uint next = uint(before[0]) + Min(tied, ties);
  Address to = RowAt(ADDRESS(6), GROUP, NUMBER(kWidth));
  for (uint i = first; is_finite && i < end; ++i) {
    uint rank = LoadWord(At(ranks, i));
    if (rank > bar || (rank == bar && rank > 0u && tied++ < ties))
      StoreFloat(At(to, next++), float(i));
  }
  uint kept = is_finite ? uint(all[0]) + ties : 0u;
  for (uint i = kept + THREAD; i < NUMBER(kWidth); i += kThreads)
    StoreFloat(At(to, i), is_finite ? -1.0f : NotANumber());
}
