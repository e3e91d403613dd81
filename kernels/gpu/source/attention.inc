// paged_attention and attention, with an online softmax. A workgroup takes four queries that share
// their keys through the positions, kThreads at a time: first a thread scores one position, and
// then it weighs a quad of dimensions. With few queries, several workgroups split the positions.
//
// Shared memory has, kThreads quads each: room for reductions, the weights, and where each position
// is. Then come the queries.

// Query `index` of a lane is a member of one of its rows. The result has a row for each.
FUNCTION uint QueryRow(uint lane, uint index) {
  return lane * NUMBER(kLaneRows) + index / NUMBER(kMembers);
}

FUNCTION uint ResultRow(uint lane, uint head, uint index) {
  return (QueryRow(lane, index) * NUMBER(kKeyHeads) + head) * NUMBER(kMembers) +
         index % NUMBER(kMembers);
}

// Of `qkv`, where there are no pages.
FUNCTION Address HeadOfRow(uint row, uint head) {
  uint heads = NUMBER(kKeyHeads) * (NUMBER(kMembers) + 2u);
  return RowAt(RowAt(ADDRESS(1), row, heads * NUMBER(kWidth)), head, NUMBER(kWidth));
}

// Without pages, a lane is one page.
FUNCTION Quad LoadKv(bool is_value, uint page, uint slot, uint head, uint quad) {
  if (kType == kUnpaged) {
    uint before = NUMBER(kKeyHeads) * (NUMBER(kMembers) + (is_value ? 1u : 0u));
    return LoadQuadOf(HeadOfRow(page * NUMBER(kLaneRows) + slot, before + head), 4u * quad,
                      NUMBER(kWidth));
  }
  Address keys = KeysOf(ADDRESS(4), page, head);
  return LoadFromPage(is_value ? ValueQuadAt(keys, slot, quad) : KeyQuadAt(keys, slot, quad));
}

FUNCTION void ShareQueries(uint lane, uint head, uint first, uint count) {
  for (uint i = THREAD; i < 4u * Whole(NUMBER(kWidth), 4u); i += kThreads) {
    uint index = first + Min(i % 4u, count - 1u);
    Address query =
        kType == kUnpaged
            ? HeadOfRow(QueryRow(lane, index), head * NUMBER(kMembers) + index % NUMBER(kMembers))
            : RowAt(ADDRESS(1), ResultRow(lane, head, index), NUMBER(kWidth));
    SHARED[3u * kThreads + i] = LoadQuadOf(query, i / 4u * 4u, NUMBER(kWidth));
  }
  Barrier();
}

// Each split of each row of the result has its sums, their total weight, and their highest score.
FUNCTION Address PartOf(uint row, uint split) {
  return RowAt(ADDRESS(kScratch), row * NUMBER(kSplits) + split, NUMBER(kWidth) + 2u);
}

// Adds up the threads that have the same quad, `step` apart.
FUNCTION void StoreSums(uint row, uint split, uint step, Quad sums, float total, float highest) {
  uint width = NUMBER(kWidth);
  Barrier();
  SHARED[kThreads + THREAD] = sums;
  Barrier();
  bool is_whole = NUMBER(kSplits) == 1u;
  Address to = is_whole ? RowAt(ADDRESS(5), row, width) : PartOf(row, split);
  for (uint i = THREAD; i < width; i += kThreads) {
    float sum = 0.0f;
    for (uint other = i / 4u; other < kThreads; other += step)
      sum += Pick(SHARED[kThreads + other], i % 4u);
    StoreFloat(At(to, i), !is_whole ? sum : total == 0.0f ? 0.0f : sum / total);
  }
  if (!is_whole && THREAD < 2u) StoreFloat(At(to, width + THREAD), THREAD == 0u ? total : highest);
}

FUNCTION void Attention() {
  uint tiles = Whole(NUMBER(kLaneRows) * NUMBER(kMembers), 4u);
  uint split = GROUP % NUMBER(kSplits);
  uint first = GROUP / NUMBER(kSplits) % tiles * 4u;
  uint head = GROUP / NUMBER(kSplits) / tiles % NUMBER(kKeyHeads);
  uint lane = GROUP / NUMBER(kSplits) / tiles / NUMBER(kKeyHeads);
  uint live_rows = LiveRows();
  if (QueryRow(lane, first) >= live_rows) return;
  uint count = Min(
      4u, Min(NUMBER(kLaneRows), live_rows - lane * NUMBER(kLaneRows)) * NUMBER(kMembers) - first);

  uint pages = kType == kUnpaged ? 1u : ExistingPages(lane);
  uint lengths[4];
  uint starts[4];
  uint window = uint(ADDRESS(kWindow));
  uint begin = 0xFFFFFFFFu;
  uint end = 0u;
  UNROLL for (uint i = 0u; i < 4u; ++i) {
    lengths[i] = i >= count          ? 0u
                 : kType == kUnpaged ? NUMBER(kLaneRows)
                                     : LengthOf(QueryRow(lane, first + i), pages);
    starts[i] = window > 0u ? lengths[i] - Min(lengths[i], window) : 0u;
    if (lengths[i] > 0u) begin = Min(begin, starts[i]);
    end = Max(end, lengths[i]);
  }
  begin = Min(begin, end);
  ShareQueries(lane, head, first, count);

  uint quads = Whole(NUMBER(kWidth), 4u);
  uint step = 1u;
  while (step < quads) step *= 2u;
  Quad highest = Splat(-1e30f);
  Quad totals = Splat(0.0f);
  Quad sums[4];
  UNROLL for (uint i = 0u; i < 4u; ++i) {
    sums[i] = Splat(0.0f);
    if (!Has(ADDRESS(kSinks)) || split > 0u) continue;
    // A sink is the first score, and one thread counts its weight.
    uint member = (first + i) % NUMBER(kMembers);
    highest[i] = LoadFloat(At(ADDRESS(kSinks), head * NUMBER(kMembers) + member));
    totals[i] = THREAD == 0u ? 1.0f : 0.0f;
  }
  for (uint start = (begin / kThreads + split) * kThreads; start < end;
       start += NUMBER(kSplits) * kThreads) {
    uint position = start + THREAD;
    bool is_seen = position >= begin && position < end;
    if (kType == kUnpaged && is_seen)
      is_seen = LoadWord(At(ADDRESS(2), lane * NUMBER(kLaneRows) + position)) != 0u;
    uint page = kType == kUnpaged || !is_seen ? lane : PageOf(lane, position / NUMBER(kPageLength));
    uint slot = position % NUMBER(kPageLength);
    Quad scores = Splat(0.0f);
    for (uint quad = 0u; is_seen && quad < quads; ++quad) {
      Quad key = LoadKv(false, page, slot, head, quad);
      UNROLL for (uint i = 0u; i < 4u; ++i) scores[i] +=
          Dot(key, SHARED[3u * kThreads + 4u * quad + i]);
    }
    UNROLL for (uint i = 0u; i < 4u; ++i) scores[i] =
        is_seen && position >= starts[i] && position < lengths[i] ? scores[i] * RealAttribute()
                                                                  : -1e30f;

    Quad higher = Max(highest, GroupMax(scores));
    Quad weights = Splat(0.0f);
    UNROLL for (uint i = 0u; i < 4u; ++i) {
      float fading = Exp(Max(highest[i] - higher[i], -87.0f));
      if (is_seen && position >= starts[i] && position < lengths[i])
        weights[i] = IsFinite(scores[i]) ? Exp(scores[i] - higher[i]) : NotANumber();
      totals[i] = totals[i] * fading + weights[i];
      sums[i] = sums[i] * fading;
    }
    highest = higher;
    SHARED[kThreads + THREAD] = weights;
    SHARED[2u * kThreads + THREAD] =
        MakeQuad(float(page), float(slot), is_seen ? 1.0f : 0.0f, 0.0f);
    Barrier();
    uint filled = THREAD % step < quads ? Min(kThreads, end - start) : 0u;
    for (uint other = THREAD / step; other < filled; other += kThreads / step) {
      Quad place = SHARED[2u * kThreads + other];
      if (place[2] == 0.0f) continue;
      Quad value = LoadKv(true, uint(place[0]), uint(place[1]), head, THREAD % step);
      Quad shares = SHARED[kThreads + other];
      UNROLL for (uint i = 0u; i < 4u; ++i) sums[i] = sums[i] + value * shares[i];
    }
  }
  totals = GroupSum(totals);
  UNROLL for (uint i = 0u; i < 4u; ++i) {
    if (i < count)
      StoreSums(ResultRow(lane, head, first + i), split, step, sums[i], totals[i], highest[i]);
  }
}

// A workgroup for each row of the result.
FUNCTION void JoinSplits() {
  if (GROUP / (NUMBER(kKeyHeads) * NUMBER(kMembers)) >= LiveRows()) return;
  uint width = NUMBER(kWidth);
  float highest = -1e30f;
  for (uint split = 0u; split < NUMBER(kSplits); ++split)
    highest = Max(highest, LoadFloat(At(PartOf(GROUP, split), width + 1u)));
  for (uint i = THREAD; i < width; i += kThreads) {
    float sum = 0.0f;
    float total = 0.0f;
    for (uint split = 0u; split < NUMBER(kSplits); ++split) {
      Address part = PartOf(GROUP, split);
      float share = Exp(Max(LoadFloat(At(part, width + 1u)) - highest, -87.0f));
      sum += share * LoadFloat(At(part, i));
      total += share * LoadFloat(At(part, width));
    }
    StoreFloat(At(RowAt(ADDRESS(5), GROUP, width), i), total == 0.0f ? 0.0f : sum / total);
  }
}
