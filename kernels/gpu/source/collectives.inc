// The ops of linked chips. Each chip reads its peers' operands where they lie. Its workgroups meet
// their counterparts twice for that: once every operand is ready, and once all have been read.
//
// A chip's flags have a word for each peer and workgroup, in which that peer writes the number of
// the meeting that it has reached. A graph's arguments are fixed, so the host uploads the number
// that each job counts from.
//
// Row 0 of the table has the addresses of the words that the host shares, and of a count of waits.
// Row 1 has the chip's number, the number of chips, and how many meetings come before in the job.
// Then each chip has a row with the addresses of its operand and of its flags.

FUNCTION Address AddressInTable(uint row, bool is_second) {
  Words halves = TableRow(row);
  return is_second ? Joined(halves[2], halves[3]) : Joined(halves[0], halves[1]);
}

FUNCTION Address OperandOf(uint chip) { return AddressInTable(2u + chip, false); }
FUNCTION Address FlagsOf(uint chip) { return AddressInTable(2u + chip, true); }
FUNCTION Address FlagOf(uint chip, uint peer) {
  return At(FlagsOf(chip), kFirstFlag + peer * kLinkGroups + GROUP);
}

// It ends when the host says that a peer has failed. So that a dead host cannot leave it spinning,
// it also ends by itself after 2^36 cycles, which is about half a minute.
FUNCTION void AwaitFlag(Address flag, uint meeting) {
  Address host = AddressInTable(0u, false);
  Address waits = AddressInTable(0u, true);
  Address began = Cycles();
  for (uint spins = 1u; int(Observe(flag) - meeting) < 0; ++spins) {
    Pause();
    if (spins % 64u != 0u) continue;
    if ((Cycles() - began) >> 36u != Address(0u)) {
      Signal(At(host, kGaveUp), 1u);
      Signal(At(host, kAbort), 1u);
    }
    if (Observe(At(host, kAbort)) != 0u) return;
    Signal(waits, Observe(waits) + 1u);
  }
}

FUNCTION void MeetPeers(uint which) {
  Words link = TableRow(1u);
  Barrier();
  if (THREAD < link[1]) {
    uint meeting = LoadWord(FlagsOf(link[0])) + link[2] + which;
    Signal(FlagOf(THREAD, link[0]), meeting);
    AwaitFlag(FlagOf(link[0], THREAD), meeting);
  }
  Barrier();
}

FUNCTION void AllReduceNorm() {
  uint width = NUMBER(kWidth);
  uint rows = RowsCountedAt(ADDRESS(kCollectiveRowCount));
  uint chips = TableRow(1u)[1];
  MeetPeers(1u);
  for (uint row = GROUP; row < rows; row += NUMBER(kGroups)) {
    Address sums = RowAt(ADDRESS(5), row, width);
    for (uint first = 4u * THREAD; first < width; first += 4u * kThreads) {
      // All of the loads are on their way before the first is needed.
      Quad parts[kMostLinkedChips];
      UNROLL for (uint chip = 0u; chip < kMostLinkedChips; ++chip) parts[chip] =
          chip < chips ? LoadQuadOf(RowAt(OperandOf(chip), row, width), first, width) : Splat(0.0f);
      Quad sum = LoadQuadOf(RowAt(ADDRESS(4), row, width), first, width);
      UNROLL for (uint chip = 0u; chip < kMostLinkedChips; ++chip) sum = sum + parts[chip];
      for (uint i = first; i < Min(first + 4u, width); ++i)
        StoreFloat(At(sums, i), Pick(sum, i % 4u));
    }
    Barrier();
    Normalize(sums, RowAt(ADDRESS(6), row, width), 0u, 1u);
  }
  MeetPeers(2u);
}

// kDepth is the number of elements in a piece, and the first attribute says which it takes.
FUNCTION void AllToAll() {
  uint size = NUMBER(kDepth);
  MeetPeers(1u);
  for (uint chip = 0u; chip < NUMBER(kRows); ++chip) {
    Address from = chip < TableRow(1u)[1] ? RowAt(OperandOf(chip), NUMBER(kFirstAttribute), size)
                                          : Address(0u);
    for (uint i = GROUP * kThreads + THREAD; i < size; i += NUMBER(kGroups) * kThreads)
      StoreFloat(At(RowAt(ADDRESS(2), chip, size), i), LoadOr(from, i, 0.0f));
  }
  MeetPeers(2u);
}
