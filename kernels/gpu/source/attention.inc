// paged_attention and attention. A workgroup takes one or two sets of four queries that share their
// keys. A quad usually has a value for each query of a set.
//
// Positions are cut into chunks at every multiple of kThreads. Each chunk gets a softmax of its
// own: first a thread scores one position, and then it weighs a quad of dimensions. The chunks are
// then merged in order. So a query's result does not depend on its neighbours, or on how many
// workgroups share the chunks, as they do in a decode step.
//
// Shared memory has kThreads quads for reductions, as many for the weights of each set, and as many
// for where each position is. The sums later take the place of all these. Then come the queries.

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

FUNCTION uint WeightsAt(uint set, uint position) { return (1u + set) * kThreads + position; }
FUNCTION uint PlaceAt(uint position) { return 3u * kThreads + position; }
FUNCTION uint QueryAt(uint sets, uint query, uint quad) {
  return 4u * kThreads + 4u * sets * quad + query;
}

FUNCTION uint HeadQuads() { return Whole(NUMBER(kWidth), 4u); }

// Zeros fill them up to a multiple of four quads.
FUNCTION void ShareQueries(uint sets, uint lane, uint head, uint first, uint count) {
  for (uint i = THREAD; i < 16u * sets * Whole(HeadQuads(), 4u); i += kThreads) {
    uint index = first + Min(i % (4u * sets), count - 1u);
    Address query =
        kType == kUnpaged
            ? HeadOfRow(QueryRow(lane, index), head * NUMBER(kMembers) + index % NUMBER(kMembers))
            : RowAt(ADDRESS(1), ResultRow(lane, head, index), NUMBER(kWidth));
    SHARED[QueryAt(sets, i, 0u)] = LoadQuadOf(query, i / (4u * sets) * 4u, NUMBER(kWidth));
  }
  Barrier();
}

// The first position that a row of this length sees.
FUNCTION uint WindowStart(uint length) {
  uint window = uint(ADDRESS(kWindow));
  return window > 0u ? length - Min(length, window) : 0u;
}

// A softmax so far, apart from its sums: the highest score, and the total weight relative to it.
struct Softmaxes {
  Quad highest;
  Quad total;
};

// A sink counts as the first score. Query i is member `first_member + i * step` of the head.
FUNCTION Softmaxes BeginSoftmaxes(uint head, uint first_member, uint step) {
  Softmaxes begun;
  UNROLL for (uint i = 0u; i < 4u; ++i) {
    uint member = (first_member + i * step) % NUMBER(kMembers);
    begun.highest[i] = LoadOr(ADDRESS(kSinks), head * NUMBER(kMembers) + member, -1e30f);
  }
  begun.total = Splat(Has(ADDRESS(kSinks)) ? 1.0f : 0.0f);
  return begun;
}

// What two softmaxes' sums are multiplied by when they are merged. A chunk with no position changes
// nothing.
struct Fadings {
  Quad earlier;
  Quad later;
};

FUNCTION Fadings FadingsOf(Quad earlier, Quad later) {
  Fadings fadings;
  UNROLL for (uint i = 0u; i < 4u; ++i) {
    bool rises = later[i] > earlier[i];
    float gap = rises ? earlier[i] - later[i] : later[i] - earlier[i];
    float fading = gap == 0.0f ? 1.0f : Exp(Max(gap, -87.0f));
    fadings.earlier[i] = rises ? fading : 1.0f;
    fadings.later[i] = rises ? 1.0f : fading;
  }
  return fadings;
}

FUNCTION Quad Merged(Fadings fadings, Quad earlier, Quad later) {
  UNROLL for (uint i = 0u; i < 4u; ++i) earlier[i] =
      Fma(later[i], fadings.later[i], earlier[i] * fadings.earlier[i]);
  return earlier;
}

FUNCTION float Weighted(float sum, float total) { return total == 0.0f ? 0.0f : sum / total; }

// In scratch, each chunk that a row of the result sees has its sums, total weight and highest
// score.
FUNCTION Address ChunkOf(uint row, uint chunk) {
  uint chunks = MostChunks(uint(ADDRESS(kWindow)), NUMBER(kLanePages) * NUMBER(kPageLength));
  return RowAt(ADDRESS(kScratch), row * chunks + chunk, NUMBER(kWidth) + 2u);
}

struct SetQuads {
  Quad of[2];
};

FUNCTION SetQuads ScorePosition(uint sets, bool is_seen, uint page, uint slot, uint head) {
  SetQuads scores;
  scores.of[0] = Splat(0.0f);
  scores.of[1] = Splat(0.0f);
  for (uint first = 0u; is_seen && first < HeadQuads(); first += 4u) {
    Quad keys[4];
    UNROLL for (uint i = 0u; i < 4u; ++i) keys[i] =
        LoadKv(false, page, slot, head, Min(first + i, HeadQuads() - 1u));
    UNROLL for (uint i = 0u; i < 32u; ++i) {
      uint query = i % 8u;
      if (query >= 4u * sets) continue;
      scores.of[query / 4u][query % 4u] = AddDot(scores.of[query / 4u][query % 4u], keys[i / 8u],
                                                 SHARED[QueryAt(sets, query, first + i / 8u)]);
    }
  }
  return scores;
}

// For each of a thread's four dimensions, the sums of each set.
struct ValueSums {
  SetQuads dimensions[4];
};

// A thread takes one quad of every position that is `kThreads / step` from its last.
FUNCTION ValueSums WeighValues(uint sets, uint head, uint step, uint filled) {
  ValueSums sums;
  UNROLL for (uint i = 0u; i < 8u; ++i) sums.dimensions[i / 2u].of[i % 2u] = Splat(0.0f);
  uint gap = kThreads / step;
  for (uint first = THREAD / step; THREAD % step < HeadQuads() && first < filled;
       first += 4u * gap) {
    Quad values[4];
    UNROLL for (uint i = 0u; i < 4u; ++i) {
      Quad place = SHARED[PlaceAt(Min(first + i * gap, kThreads - 1u))];
      values[i] = Splat(0.0f);
      if (first + i * gap < filled && place[2] != 0.0f)
        values[i] = LoadKv(true, uint(place[0]), uint(place[1]), head, THREAD % step);
    }
    UNROLL for (uint i = 0u; i < 8u; ++i) {
      uint set = i % 2u;
      if (set >= sets) continue;
      Quad weights = SHARED[WeightsAt(set, Min(first + i / 2u * gap, kThreads - 1u))];
      UNROLL for (uint j = 0u; j < 4u; ++j) sums.dimensions[j].of[set] =
          AddScaled(sums.dimensions[j].of[set], weights, values[i / 2u][j]);
    }
  }
  return sums;
}

// `sets` is a constant. With two, a head has at most half of kMostHeadWidth.
FUNCTION void Attend(uint sets) {
  uint width = NUMBER(kWidth);
  uint tiles = Whole(NUMBER(kLaneRows) * NUMBER(kMembers), 4u * sets);
  uint first = GROUP / NUMBER(kSplits) % tiles * 4u * sets;
  uint head = GROUP / NUMBER(kSplits) / tiles % NUMBER(kKeyHeads);
  uint lane = GROUP / NUMBER(kSplits) / tiles / NUMBER(kKeyHeads);
  uint live_rows = LiveRows();
  if (QueryRow(lane, first) >= live_rows) return;
  uint count =
      Min(4u * sets,
          Min(NUMBER(kLaneRows), live_rows - lane * NUMBER(kLaneRows)) * NUMBER(kMembers) - first);

  uint pages = kType == kUnpaged ? 1u : ExistingPages(lane);
  uint lengths[8];
  uint begin = 0xFFFFFFFFu;
  uint end = 0u;
  UNROLL for (uint i = 0u; i < 8u; ++i) {
    lengths[i] = i >= 4u * sets || i >= count ? 0u
                 : kType == kUnpaged          ? NUMBER(kLaneRows)
                                              : LengthOf(QueryRow(lane, first + i), pages);
    if (lengths[i] > 0u) begin = Min(begin, WindowStart(lengths[i]));
    end = Max(end, lengths[i]);
  }
  begin = Min(begin, end);
  uint first_start = (begin / kThreads + GROUP % NUMBER(kSplits)) * kThreads;
  bool is_whole = NUMBER(kSplits) == 1u;
  if (!is_whole && first_start >= end) return;
  ShareQueries(sets, lane, head, first, count);

  uint step = 1u;
  while (step < HeadQuads()) step *= 2u;
  // A thread merges every kThreads-th dimension. Quad i has set `i % sets` of its `i / sets`-th.
  Quad merged[4];
  UNROLL for (uint i = 0u; i < 4u; ++i) merged[i] = Splat(0.0f);
  Softmaxes so_far[2];
  so_far[0] = BeginSoftmaxes(head, first, 1u);
  so_far[1] = BeginSoftmaxes(head, first + 4u, 1u);
  for (uint start = first_start; start < end; start += NUMBER(kSplits) * kThreads) {
    uint position = start + THREAD;
    bool is_seen = position >= begin && position < end;
    if (kType == kUnpaged && is_seen)
      is_seen = LoadWord(At(ADDRESS(2), lane * NUMBER(kLaneRows) + position)) != 0u;
    uint page = kType == kUnpaged || !is_seen ? lane : PageOf(lane, position / NUMBER(kPageLength));
    uint slot = position % NUMBER(kPageLength);
    SetQuads scores = ScorePosition(sets, is_seen, page, slot, head);
    Softmaxes chunk[2];
    UNROLL for (uint set = 0u; set < 2u; ++set) {
      if (set >= sets) continue;
      Quad weights;
      Quad own;
      UNROLL for (uint i = 0u; i < 4u; ++i) {
        uint seen = lengths[4u * set + i];
        weights[i] = is_seen && position >= WindowStart(seen) && position < seen ? 1.0f : 0.0f;
        own[i] = weights[i] > 0.0f ? scores.of[set][i] * RealAttribute() : -1e30f;
      }
      chunk[set].highest = GroupMax(own);
      UNROLL for (uint i = 0u; i < 4u; ++i) {
        if (weights[i] > 0.0f)
          weights[i] = IsFinite(own[i]) ? Exp(own[i] - chunk[set].highest[i]) : NotANumber();
      }
      SHARED[WeightsAt(set, THREAD)] = weights;
      if (set == 0u)
        SHARED[PlaceAt(THREAD)] = MakeQuad(float(page), float(slot), is_seen ? 1.0f : 0.0f, 0.0f);
      chunk[set].total = GroupSum(weights);
    }
    ValueSums sums = WeighValues(sets, head, step, Min(kThreads, end - start));

    UNROLL for (uint set = 0u; set < 2u; ++set) {
      if (set >= sets) continue;
      Barrier();
      UNROLL for (uint j = 0u; j < 4u; ++j) SHARED[4u * THREAD + j] = sums.dimensions[j].of[set];
      Barrier();
      Fadings fadings = FadingsOf(so_far[set].highest, chunk[set].highest);
      so_far[set].total = Merged(fadings, so_far[set].total, chunk[set].total);
      so_far[set].highest = Max(so_far[set].highest, chunk[set].highest);
      UNROLL for (uint i = 0u; i < 4u; ++i) {
        uint dimension = i / sets * kThreads + THREAD;
        if (i % sets != set || dimension >= width) continue;
        Quad sum = Splat(0.0f);
        for (uint at = dimension; at < 4u * kThreads; at += 4u * step) sum = sum + SHARED[at];
        merged[i] = Merged(fadings, merged[i], sum);
        // Only a workgroup with one set has some of the chunks.
        for (uint query = 0u; sets == 1u && !is_whole && query < count; ++query) {
          Address to =
              ChunkOf(ResultRow(lane, head, first + query), start / kThreads - begin / kThreads);
          StoreFloat(At(to, dimension), Pick(sum, query));
          if (dimension > 0u) continue;
          StoreFloat(At(to, width), Pick(chunk[0].total, query));
          StoreFloat(At(to, width + 1u), Pick(chunk[0].highest, query));
        }
      }
    }
  }
  UNROLL for (uint i = 0u; i < 4u; ++i) {
    uint dimension = i / sets * kThreads + THREAD;
    uint set = i % sets;
    for (uint j = 0u; is_whole && dimension < width && j < 4u && 4u * set + j < count; ++j) {
      Address to = RowAt(ADDRESS(5), ResultRow(lane, head, first + 4u * set + j), width);
      StoreFloat(At(to, dimension), Weighted(Pick(merged[i], j), Pick(so_far[set].total, j)));
    }
  }
}

FUNCTION void Attention() { Attend(1u); }
FUNCTION void TiledAttention() { Attend(2u); }

// A workgroup for each row of the result, whose lane has no other. Here a quad has four dimensions
// of the one query.
FUNCTION void JoinChunks() {
  uint lane = GROUP / (NUMBER(kKeyHeads) * NUMBER(kMembers));
  if (lane >= LiveRows()) return;
  uint width = NUMBER(kWidth);
  uint end = LengthOf(lane, ExistingPages(lane));
  uint chunks = Whole(end, kThreads) - WindowStart(end) / kThreads;
  if (THREAD >= HeadQuads()) return;
  Softmaxes so_far = BeginSoftmaxes(GROUP / NUMBER(kMembers) % NUMBER(kKeyHeads), GROUP, 0u);
  Quad sums = Splat(0.0f);
  for (uint chunk = 0u; chunk < chunks; ++chunk) {
    Address from = ChunkOf(GROUP, chunk);
    Quad highest = Splat(LoadFloat(At(from, width + 1u)));
    Fadings fadings = FadingsOf(so_far.highest, highest);
    sums = Merged(fadings, sums, LoadQuadOf(from, 4u * THREAD, width));
    so_far.total = Merged(fadings, so_far.total, Splat(LoadFloat(At(from, width))));
    so_far.highest = Max(so_far.highest, highest);
  }
  for (uint i = 4u * THREAD; i < Min(4u * THREAD + 4u, width); ++i)
    StoreFloat(At(RowAt(ADDRESS(5), GROUP, width), i),
               Weighted(Pick(sums, i % 4u), so_far.total[0]));
}
