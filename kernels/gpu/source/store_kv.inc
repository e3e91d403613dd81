// store_kv, with a subgroup for each head, and the layout of pages.

FUNCTION Address KeysOf(Address kv, uint page, uint head) {
  uint quads = 2u * Whole(NUMBER(kWidth), 4u) * KvQuadBytes(kType);
  return kv + (Address(page) * Address(NUMBER(kKeyHeads)) + Address(head)) *
                  Address(NUMBER(kPageLength)) * Address(quads);
}

FUNCTION Address KeyQuadAt(Address keys, uint slot, uint quad) {
  return keys + Address(quad * NUMBER(kPageLength) + slot) * Address(KvQuadBytes(kType));
}

FUNCTION Address ValueQuadAt(Address keys, uint slot, uint quad) {
  return keys + Address((NUMBER(kPageLength) + slot) * Whole(NUMBER(kWidth), 4u) + quad) *
                    Address(KvQuadBytes(kType));
}

FUNCTION uint PageOf(uint lane, uint index) {
  return LoadWord(At(RowAt(ADDRESS(3), lane, NUMBER(kLanePages)), index));
}

// How many of the lane's first pages exist. For the whole workgroup at once.
FUNCTION uint ExistingPages(uint lane) {
  uint count = NUMBER(kLanePages);
  for (uint i = LANE; i < count; i += LANES) {
    if (PageOf(lane, i) >= NUMBER(kPageCount)) count = i;
  }
  return uint(-SubgroupMax(Splat(-float(count)))[0]);
}

// The row's position plus one, or 0 if it is masked.
FUNCTION uint LengthOf(uint row, uint existing_pages) {
  uint position = LoadWord(At(ADDRESS(2), row));
  return position < 0x80000000u && position / NUMBER(kPageLength) < existing_pages ? position + 1u
                                                                                   : 0u;
}

// For the whole workgroup at once, each subgroup with a head of its own. It is 1 without a norm.
FUNCTION float HeadNormFactor(Address head, Address norm) {
  float squares = 0.0f;
  for (uint i = LANE; Has(norm) && i < NUMBER(kWidth); i += LANES)
    squares += LoadFloat(At(head, i)) * LoadFloat(At(head, i));
  float variance = SubgroupSum(Splat(squares))[0] / float(NUMBER(kWidth));
  return Has(norm) ? NormFactor(variance, RealAttribute()) : 1.0f;
}

FUNCTION float Normed(Address head, Address norm, float factor, uint i) {
  return LoadFloat(At(head, i)) * factor * LoadOr(norm, i, 1.0f);
}

FUNCTION Quad Rotated(Address head, Address norm, float factor, Address rotation, uint quad) {
  uint middle = NUMBER(kWidth) / 2u;
  Quad result = Splat(0.0f);
  UNROLL for (uint j = 0u; j < 4u; ++j) {
    uint i = 4u * quad + j;
    if (i >= NUMBER(kWidth)) break;
    result[j] = Normed(head, norm, factor, i);
    if (!Has(rotation) || i >= 2u * middle) continue;
    uint pair = i < middle ? i : i - middle;
    float other =
        i < middle ? -Normed(head, norm, factor, i + middle) : Normed(head, norm, factor, pair);
    result[j] =
        result[j] * LoadFloat(At(rotation, pair)) + other * LoadFloat(At(rotation, pair + middle));
  }
  return result;
}

FUNCTION Quad LoadFromPage(Address at) {
  if (kType == kF32) return LoadQuad(at);
  Words words = LoadTwoWords(at);
  return Halves(words[0], words[1]);
}

FUNCTION void StoreInPage(Address to, Quad quad) {
  if (kType == kF32) {
    StoreQuad(to, quad);
    return;
  }
  UNROLL for (uint i = 0u; i < 4u; ++i) {
    if (IsFinite(quad[i])) quad[i] = Max(Min(quad[i], 65504.0f), -65504.0f);
  }
  StoreWord(to, PackHalves(quad[0], quad[1]));
  StoreWord(At(to, 1u), PackHalves(quad[2], quad[3]));
}

FUNCTION void StoreHead(uint row, uint head, uint position, bool exists) {
  uint width = NUMBER(kWidth);
  uint queries = NUMBER(kKeyHeads) * NUMBER(kMembers);
  bool is_value = head >= queries + NUMBER(kKeyHeads);
  Address x =
      RowAt(RowAt(ADDRESS(1), row, (queries + 2u * NUMBER(kKeyHeads)) * width), head, width);
  Address norm = is_value || !exists ? Address(0u) : head < queries ? ADDRESS(5) : ADDRESS(6);
  Address rotation = is_value || !Has(ADDRESS(7)) ? Address(0u) : RowAt(ADDRESS(7), row, width);
  float factor = HeadNormFactor(x, norm);
  for (uint quad = LANE; exists && quad < Whole(width, 4u); quad += LANES) {
    Quad result = Rotated(x, norm, factor, rotation, quad);
    if (head < queries) {
      Address to = RowAt(RowAt(ADDRESS(8), row, queries * width), head, width);
      UNROLL for (uint i = 0u; i < 4u; ++i) {
        if (4u * quad + i < width) StoreFloat(At(to, 4u * quad + i), result[i]);
      }
      continue;
    }
    uint page = PageOf(row / NUMBER(kLaneRows), position / NUMBER(kPageLength));
    Address keys = KeysOf(ADDRESS(4), page, (head - queries) % NUMBER(kKeyHeads));
    uint slot = position % NUMBER(kPageLength);
    StoreInPage(is_value ? ValueQuadAt(keys, slot, quad) : KeyQuadAt(keys, slot, quad), result);
  }
}

FUNCTION void StoreKv() {
  uint heads = NUMBER(kKeyHeads) * (NUMBER(kMembers) + 2u);
  uint parts = Whole(heads, NUMBER(kTasks));
  uint row = GROUP / parts;
  if (row >= LiveRows()) return;
  uint length = LengthOf(row, ExistingPages(row / NUMBER(kLaneRows)));
  uint first = GROUP % parts * NUMBER(kTasks);
  uint end = length == 0u ? 0u : Min(first + NUMBER(kTasks), heads);
  for (uint turn = 0u; turn < TaskTurns(); ++turn)
    StoreHead(row, first + OwnTask(turn), length - 1u, first + OwnTask(turn) < end);
}

// rotate_heads, with a subgroup for each head.
FUNCTION void RotateHeads() {
  uint width = NUMBER(kWidth);
  uint pairs = NUMBER(kRotated) / 2u;
  uint first = GROUP * NUMBER(kTasks);
  uint end = Min(first + NUMBER(kTasks), LiveRows() * NUMBER(kHeadCount));
  for (uint turn = 0u; turn < TaskTurns(); ++turn) {
    uint head = first + OwnTask(turn);
    Address x = RowAt(ADDRESS(1), head, width);
    Address rotation = RowAt(ADDRESS(3), head / NUMBER(kHeadCount), 2u * pairs);
    float factor = HeadNormFactor(x, head < end ? ADDRESS(2) : Address(0u));
    for (uint i = LANE; head < end && i < width; i += LANES) {
      float result = Normed(x, ADDRESS(2), factor, i);
      uint within = i - NUMBER(kFirstRotated);
      if (within < 2u * pairs) {
        bool is_adjacent = NUMBER(kAdjacent) != 0u;
        bool is_first = is_adjacent ? within % 2u == 0u : within < pairs;
        uint pair = is_adjacent ? within / 2u : within % pairs;
        uint step = is_adjacent ? 1u : pairs;
        float other = Normed(x, ADDRESS(2), factor, is_first ? i + step : i - step);
        if (is_first == (NUMBER(kInverse) == 0u)) other = -other;
        result =
            result * LoadFloat(At(rotation, pair)) + other * LoadFloat(At(rotation, pair + pairs));
      }
      StoreFloat(At(RowAt(ADDRESS(4), head, width), i), result);
    }
  }
}
