// The recurrent ops. A thread has some elements of a lane's state to itself. It copies them to the
// destination slot, and takes them through the lane's rows there. Row 0 of the table starts with
// the number of quads in a slot.

// The lane's source or destination, or 0 if that slot does not exist.
FUNCTION Address SlotAt(uint lane, uint which) {
  uint slot = LoadWord(At(ADDRESS(3), 2u * lane + which));
  if (slot >= NUMBER(kPageCount)) return Address(0u);
  return ADDRESS(4) + Address(slot) * Address(LoadWord(ADDRESS(kTable))) * Address(16u);
}

// Copies `count` elements of the lane's state, `step` apart, from its source to its destination.
FUNCTION void CarryOver(uint lane, uint first, uint count, uint step) {
  Address from = SlotAt(lane, 0u);
  Address to = SlotAt(lane, 1u);
  for (uint i = 0u; Has(to) && i < count; ++i)
    StoreFloat(At(to, first + i * step), LoadOr(from, first + i * step, 0.0f));
}

// A thread for each channel of each lane. kDepth is the number of rows of state.
FUNCTION void CausalConvolution() {
  uint width = NUMBER(kWidth);
  uint lane = GROUP / Whole(width, kThreads);
  uint channel = GROUP % Whole(width, kThreads) * kThreads + THREAD;
  if (channel >= width) return;
  CarryOver(lane, channel, NUMBER(kDepth), width);
  Address state = SlotAt(lane, 1u);
  for (uint row = lane * NUMBER(kLaneRows); row < (lane + 1u) * NUMBER(kLaneRows); ++row) {
    uint tokens = Has(state) ? TokensOf(row) : 0u;
    float sum = 0.0f;
    for (uint tap = 0u; tokens > 0u && tap <= NUMBER(kDepth); ++tap) {
      uint at = tap * width + channel;
      float x = tap == NUMBER(kDepth) ? LoadFloat(At(RowAt(ADDRESS(1), row, width), channel))
                : tokens == 1u        ? 0.0f
                                      : LoadFloat(At(state, at));
      sum += x * LoadFloat(At(ADDRESS(5), at));
      if (tap > 0u) StoreFloat(At(state, at - width), x);
    }
    StoreFloat(At(RowAt(ADDRESS(6), row, width), channel), Activate(NUMBER(kFirstAttribute), sum));
  }
}

// Takes a column of a head's matrix, which a slot holds in one piece, through one row. For the
// whole workgroup at once, each subgroup with a column of its own. One with no `elements` stores
// nothing.
FUNCTION float AdvanceColumn(Address elements, uint row, uint head, uint column, bool is_first) {
  uint depth = NUMBER(kDepth);
  uint heads = NUMBER(kHeadCount);
  uint key_heads = NUMBER(kListed);
  Address qkv = RowAt(ADDRESS(1), row, 2u * key_heads * depth + heads * NUMBER(kWidth));
  Address query =
      RowAt(qkv, NUMBER(kMode) != 0u ? head % key_heads : head / (heads / key_heads), depth);
  Address key = RowAt(query, key_heads, depth);
  Address earlier = is_first ? Address(0u) : elements;
  Quad sums = Splat(0.0f);
  for (uint i = LANE; i < depth; i += LANES) {
    float k = LoadFloat(At(key, i));
    float q = LoadFloat(At(query, i));
    sums = sums + MakeQuad(k * LoadOr(earlier, i, 0.0f), k * k, q * q, 0.0f);
  }
  sums = SubgroupSum(sums);
  float key_scale = NormFactor(sums[1], RealAttribute());
  float decay = LoadFloat(At(ADDRESS(5), row * heads + head));
  float value = LoadFloat(At(qkv, 2u * key_heads * depth + head * NUMBER(kWidth) + column));
  float change = (value - sums[0] * decay * key_scale) * key_scale *
                 LoadFloat(At(ADDRESS(6), row * heads + head));
  float sum = 0.0f;
  for (uint i = LANE; Has(elements) && i < depth; i += LANES) {
    float element = decay * LoadOr(earlier, i, 0.0f) + LoadFloat(At(key, i)) * change;
    StoreFloat(At(elements, i), element);
    sum += LoadFloat(At(query, i)) * element;
  }
  return SubgroupSum(Splat(sum))[0] * NormFactor(sums[2], RealAttribute()) / Sqrt(float(depth));
}

// A subgroup for each column of each head of each lane.
FUNCTION void DeltaRule() {
  uint columns = NUMBER(kHeadCount) * NUMBER(kWidth);
  uint depth = NUMBER(kDepth);
  uint lane = GROUP / Whole(columns, NUMBER(kTasks));
  uint first = GROUP % Whole(columns, NUMBER(kTasks)) * NUMBER(kTasks);
  Address state = SlotAt(lane, 1u);
  for (uint turn = 0u; turn < TaskTurns(); ++turn) {
    bool exists = first + OwnTask(turn) < Min(first + NUMBER(kTasks), columns);
    uint column = exists ? first + OwnTask(turn) : first;
    Address elements = exists ? RowAt(state, column, depth) : Address(0u);
    if (exists)
      CarryOver(lane, column * depth + LANE, Whole(depth - Min(LANE, depth), LANES), LANES);
    for (uint row = lane * NUMBER(kLaneRows); row < (lane + 1u) * NUMBER(kLaneRows); ++row) {
      uint tokens = Has(state) ? TokensOf(row) : 0u;
      float result = 0.0f;
      if (tokens > 0u) {
        result = AdvanceColumn(elements, row, column / NUMBER(kWidth), column % NUMBER(kWidth),
                               tokens == 1u);
      }
      if (exists && LANE == 0u) StoreFloat(At(RowAt(ADDRESS(7), row, columns), column), result);
    }
  }
}

// `pooled` has a channel's highest score, total weight and sum.
FUNCTION Quad AddToPool(Quad pooled, uint row, uint offset, uint channel) {
  uint channels = NUMBER(kDepth);
  float score = LoadFloat(At(RowAt(ADDRESS(5), row, channels), channel)) +
                LoadFloat(At(RowAt(ADDRESS(6), offset, channels), channel));
  bool is_empty = BitsOfFloat(pooled[1]) == 0u;
  float higher = is_empty ? score : Max(pooled[0], score);
  float fading = is_empty ? 0.0f : Exp(Max(pooled[0] - higher, -87.0f));
  float weight = IsFinite(score) ? Exp(Max(score - higher, -87.0f)) : NotANumber();
  float x = LoadFloat(At(RowAt(ADDRESS(1), row, channels), channel));
  return MakeQuad(higher, pooled[1] * fading + weight, pooled[2] * fading + weight * x, 0.0f);
}

// A thread for each channel of the result of each lane. kDepth is the number of channels of the
// input. Without overlap, `early` and `late` are the same channel.
FUNCTION void PoolBlocks() {
  uint width = NUMBER(kWidth);
  uint lane = GROUP / Whole(width, kThreads);
  uint channel = GROUP % Whole(width, kThreads) * kThreads + THREAD;
  if (channel >= width) return;
  uint shift = NUMBER(kDepth) - width;
  Address from = SlotAt(lane, 0u);
  Address to = SlotAt(lane, 1u);
  Quad early = Splat(0.0f);
  Quad late = Splat(0.0f);
  UNROLL for (uint i = 0u; i < 3u; ++i) {
    early[i] = LoadOr(from, i * NUMBER(kDepth) + channel, 0.0f);
    late[i] = LoadOr(from, i * NUMBER(kDepth) + channel + shift, 0.0f);
  }
  for (uint row = lane * NUMBER(kLaneRows); row < (lane + 1u) * NUMBER(kLaneRows); ++row) {
    uint tokens = Has(to) ? TokensOf(row) : 0u;
    float result = 0.0f;
    if (tokens > 0u) {
      uint offset = (tokens - 1u) % NUMBER(kMode);
      if (offset == 0u) {
        late = shift > 0u && tokens > 1u ? early : Splat(0.0f);
        early = Splat(0.0f);
      }
      early = AddToPool(early, row, offset, channel);
      late = AddToPool(late, row, offset, channel + shift);
      if (offset + 1u == NUMBER(kMode)) result = late[2] / late[1];
    }
    StoreFloat(At(RowAt(ADDRESS(7), row, width), channel), result);
  }
  UNROLL for (uint i = 0u; i < 3u; ++i) {
    if (!Has(to)) break;
    StoreFloat(At(to, i * NUMBER(kDepth) + channel), early[i]);
    StoreFloat(At(to, i * NUMBER(kDepth) + channel + shift), late[i]);
  }
}
