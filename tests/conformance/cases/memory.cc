// Allocation, accounting, offsets and parameters.

#include <algorithm>
#include <functional>
#include <random>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "kernels/tensor.h"
#include "tests/conformance/host_limits.h"
#include "tests/conformance/slot.h"

namespace berth::conformance {
namespace {

std::string Noise(size_t size, uint32_t seed) {
  std::mt19937 random(seed);
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(1 + random() % 255);
  return bytes;
}

// A chip may be tiny.
uint64_t AtMost(const Rig& rig, uint64_t size) {
  return std::min(size, rig.info(rig.chip()).memory_bytes / 16);
}

uint64_t InOnePiece(const Rig& rig, uint64_t size) {
  const uint64_t most = rig.info(rig.chip()).max_allocation_bytes;
  return most > 0 ? std::min(size, most) : size;
}

CONFORMANCE_CASE_AND_AFTER_RESETS(Memory, HoldsNothingOfItsLastOwner, M1) {
  for (const uint64_t size :
       {uint64_t{1}, uint64_t{1000}, AtMost(rig, 70'000), AtMost(rig, 3 * kMiB)}) {
    for (int owner = 0; owner < 3; ++owner) {
      const Owned<berth_memory> memory = rig.Allocate(rig.chip(), size);
      const size_t dirty = rig.Read({memory.get(), 0, size}).find_first_not_of('\0');
      Require(dirty == std::string::npos, "byte ", dirty, " of ", size, " new ones is not zero");
      rig.Write({memory.get()}, Noise(size, owner));
    }
  }
}

CONFORMANCE_CASE_AND_AFTER_RESETS(Memory, IsCounted, M2) {
  berth_memory_statistics expected = rig.Statistics(rig.chip());
  const uint64_t alignment = rig.info(rig.chip()).alignment;
  const auto check = [&](std::string_view call, uint64_t size) {
    const berth_memory_statistics actual = rig.Statistics(rig.chip());
    Require(actual.used_bytes == expected.used_bytes &&
                actual.allocation_count == expected.allocation_count,
            "after ", call, " of ", size, " bytes, the chip has ", actual.used_bytes, " in ",
            actual.allocation_count, " allocations, and should have ", expected.used_bytes, " in ",
            expected.allocation_count);
  };
  std::vector<std::pair<Owned<berth_memory>, uint64_t>> held;
  for (const uint64_t size :
       {uint64_t{1}, alignment, alignment + 1, uint64_t{4097}, AtMost(rig, kMiB)}) {
    held.emplace_back(rig.Allocate(rig.chip(), size), size);
    expected.used_bytes += RoundUp(size, alignment);
    ++expected.allocation_count;
    check("allocate()", size);
  }
  for (auto& [memory, size] : held) {
    memory.reset();
    expected.used_bytes -= RoundUp(size, alignment);
    --expected.allocation_count;
    check("free()", size);
  }
}

CONFORMANCE_CASE(Memory, RefusesMoreThanTheChipHas, M3) {
  for (const uint64_t size :
       {rig.info(rig.chip()).memory_bytes + 1, UINT64_MAX / 2 + 1, UINT64_MAX}) {
    berth_memory* memory = nullptr;
    CALL(rig, allocate, rig.chip(), size, &memory)
        .MustBe({BERTH_OUT_OF_MEMORY}, absl::StrCat("for ", size, " bytes"));
  }
  Require(rig.Health(rig.chip()).status == BERTH_OK, "a refusal left the chip unhealthy");
}

CONFORMANCE_CASE_AND_AFTER_RESETS(Memory, RunsOutAndComesBack, M3) {
  const uint64_t total = rig.info(rig.chip()).memory_bytes;
  const uint64_t piece = InOnePiece(rig, total / 16);
  const auto fill = [&] {
    std::vector<Owned<berth_memory>> held;
    for (berth_memory* memory = nullptr;; held.push_back(rig.Own("free", rig.api().free, memory))) {
      Require(held.size() * piece <= total, "it gave out more than the chip's ", total, " bytes");
      const Reply reply = CALL(rig, allocate, rig.chip(), piece, &memory);
      reply.MustBe({BERTH_OK, BERTH_OUT_OF_MEMORY});
      if (reply.status != BERTH_OK) return held.size();
    }
  };
  const size_t first = fill();
  Require(first >= total / piece * 3 / 4, "only ", first * 16 / (total / piece),
          " sixteenths of memory_bytes could be allocated");
  const size_t second = fill();
  Require(second == first, first, " pieces fitted at first, and ", second, " after freeing them");
}

CONFORMANCE_CASE(Memory, KeepsWhatIsWrittenAtEachOffset, M4) {
  const uint64_t size = AtMost(rig, 100'003);
  const uint64_t alignment = rig.info(rig.chip()).alignment;
  std::mt19937 random(1);
  std::vector<std::pair<Owned<berth_memory>, std::string>> held;
  for (int i = 0; i < 3; ++i)
    held.emplace_back(rig.Allocate(rig.chip(), size), std::string(size, '\0'));
  for (uint32_t turn = 0; turn < 60; ++turn) {
    auto& [memory, copy] = held[turn % held.size()];
    const uint64_t offset = random() % size / alignment * alignment;
    const uint64_t length =
        1 + random() % std::min<uint64_t>(size - offset, turn % 2 == 0 ? 7 : size);
    const std::string bytes = Noise(length, turn);
    rig.Write({memory.get(), offset}, bytes);
    copy.replace(offset, length, bytes);
    Require(rig.Read({memory.get(), offset, length}) == bytes, length, " bytes written at ", offset,
            " read back differently");
    for (const auto& [other, contents] : held) {
      Require(rig.Read({other.get(), 0, size}) == contents, "after a write of ", length,
              " bytes at ", offset, ", an allocation does not hold what it should");
    }
  }
}

// A driver may keep a chip's memory in the host's, or map it there.
CONFORMANCE_CASE(Memory, IsRefusedIfTheHostHasNone, A9) {
  const uint64_t size = InOnePiece(rig, std::min(rig.info(rig.chip()).memory_bytes, 256 * kMiB));
  // It may start its device only when that is first used.
  rig.Allocate(rig.chip(), 1);
  berth_memory* memory = nullptr;
  Reply reply;
  WithScarceHostMemory([&] { reply = CALL(rig, allocate, rig.chip(), size, &memory); });
  if (reply.status == BERTH_OK) rig.Own("free", rig.api().free, memory);
}

CONFORMANCE_CASE(Memory, ReachesFarOffsets, M4) {
  const uint64_t far = std::min(
      std::bit_floor(InOnePiece(rig, rig.info(rig.chip()).memory_bytes / 2 + 256) - 256), 4 * kGiB);
  const Owned<berth_memory> memory = rig.Allocate(rig.chip(), far + 256);
  rig.Write({memory.get(), 0}, "near");
  rig.Write({memory.get(), far}, "away");
  Require(rig.Read({memory.get(), 0, 4}) == "near" && rig.Read({memory.get(), far, 4}) == "away",
          "the offsets 0 and ", far, " do not hold what was written there");
}

CONFORMANCE_CASE_AND_AFTER_RESETS(Memory, RefusesSpansOutsideTheirAllocation, M5) {
  constexpr uint64_t kSize = 1024;
  const Owned<berth_memory> memory = rig.Allocate(rig.chip(), kSize);
  std::string data(2 * kSize, 'x');
  for (const berth_span span :
       {berth_span{memory.get(), 0, kSize + 1}, berth_span{memory.get(), kSize - 256, 512},
        berth_span{memory.get(), kSize, 1}, berth_span{nullptr, 0, 4},
        berth_span{memory.get(), 2 * kSize, 4}, berth_span{memory.get(), UINT64_MAX - 255, 512}}) {
    const std::string occasion =
        absl::StrCat("for ", span.size, " bytes at ", span.offset, " in ", kSize);
    CALL(rig, write, &span, data.data()).MustBe({BERTH_INVALID_ARGUMENT}, occasion);
    CALL(rig, read, &span, data.data()).MustBe({BERTH_INVALID_ARGUMENT}, occasion);
  }
  Require(data == std::string(2 * kSize, 'x'), "a read that was refused changed the host's memory");
  Require(rig.Read({memory.get(), 0, kSize}) == std::string(kSize, '\0'),
          "a write that was refused changed the memory");
}

CONFORMANCE_CASE_AND_AFTER_RESETS(Memory, RefusesRowsOutsideTheirParameter, M5) {
  const Workload workload = AnyWorkload(rig);
  if (workload.chips[0].parameters.empty()) Unsupported("the model has no parameter");
  Loaded loaded(rig, workload);
  for (size_t id = 0; const auto& [tensor, bytes] : workload.chips[0].parameters) {
    const berth_span whole = loaded.PartFor(0, 0, 0).parameters[id++];
    const uint64_t rows = RowCount(tensor);
    const auto refuse = [&](const berth_span& to, uint64_t first, uint64_t count,
                            std::string_view flaw) {
      TryWriteRows(rig, to, tensor, first, count)
          .MustBe({BERTH_INVALID_ARGUMENT}, absl::StrCat("for ", Describe(tensor), " with ", flaw));
    };
    refuse({whole.memory, whole.offset, 1}, 0, rows, "a span of one byte");
    refuse({whole.memory, whole.offset + 4 * kGiB, whole.size}, 0, rows,
           "a span outside its allocation");
    // A driver's own layout may have room for some more rows.
    for (const uint64_t first : {whole.size, UINT64_MAX})
      refuse(whole, first, 1, "a row past its end");
  }
  loaded.RunAllSteps();
}

CONFORMANCE_CASE(Memory, TakesParametersInPiecesOfAnySize, M6) {
  const Workload workload = AnyWorkload(rig);
  for (const uint64_t rows : {1, 7, 33}) Loaded(rig, workload, {rig.chip()}, rows).RunAllSteps();
}

CONFORMANCE_CASE(Memory, ProgramsTakeNoMoreThanWasMeasured, M2) {
  const ProgramImage image = AnyWorkload(rig).programs[0].segments[0][0];
  const uint64_t measured =
      RoundUp(Measure(rig, rig.chip(), image).code_bytes, rig.info(rig.chip()).alignment);
  const uint64_t before = rig.Statistics(rig.chip()).used_bytes;
  berth_program* program = nullptr;
  TryLoad(rig, rig.chip(), image, &program).Must();
  const auto owned = rig.Own("unload_program", rig.api().unload_program, program);
  const uint64_t taken = rig.Statistics(rig.chip()).used_bytes - before;
  Require(taken <= measured, "a program took ", taken, " bytes, and was measured at ", measured);
}

// The rig looks for leaks at the end of every case.
CONFORMANCE_CASE(Memory, ComesBackFromManyLoads, M8) {
  const Workload workload = AnyWorkload(rig);
  for (int i = 0; i < 20; ++i) Loaded(rig, workload).RunAllSteps();
}

// The statistics may be right while the memory behind them is lost. That shows where it is the
// host's, as a simulator's is.
CONFORMANCE_CASE(Memory, GoesBackToTheHost, M8) {
  constexpr int kRounds = 8;
  const uint64_t size = InOnePiece(rig, std::min(rig.info(rig.chip()).memory_bytes / 2, 16 * kMiB));
  const std::string bytes(size, 'x');
  for (const bool closes : {false, true}) {
    uint64_t before = 0;
    for (int round = -2; round < kRounds; ++round) {
      if (round == 0) before = ResidentBytesInUse();
      const Owned<berth_memory> memory = rig.Allocate(rig.chip(), size);
      rig.Write({memory.get()}, bytes);
      if (!closes) continue;
      rig.Close();
      rig.TryOpen().Must();
    }
    const uint64_t after = ResidentBytesInUse();
    Require(after < before + std::max(kRounds * size * 3 / 4, 32 * kMiB), "after ", kRounds,
            " allocations of ", FormatBytes(size), " were released by ",
            closes ? "close()" : "free()", ", the process has grown by ",
            FormatBytes(after - before));
  }
}

// A cache may grow for a while. Only a leak makes the heap grow in every batch.
CONFORMANCE_CASE(Memory, NoObjectStaysOnTheHostsHeap, M8) {
  constexpr int kBatches = 128;
  constexpr int kRounds = 16;
  constexpr int kSmallestBlock = 16;
  const Workload workload = AnyWorkload(rig);
  Loaded loaded(rig, workload);
  const Slot slot(loaded);
  const auto repeat = [](std::string_view call, const std::function<void()>& make_and_release) {
    for (int batch = 0; batch < kBatches; ++batch) {
      const uint64_t before = HeapBytes();
      for (int round = 0; round < kRounds; ++round) make_and_release();
      if (HeapBytes() < before + uint64_t{kRounds} * kSmallestBlock) return;
    }
    Require(false, "each ", call, " leaves memory on the host's heap");
  };
  repeat("free()", [&] { rig.Allocate(rig.chip(), 100); });
  repeat("destroy_plan()", [&] { CreatePlan(rig, slot.Parts()); });
  repeat("create_plan() that fails", [&] {
    std::vector<PlanPart> parts = slot.Parts();
    parts[0].output = {};
    berth_plan* plan = nullptr;
    if (TryCreatePlan(rig, parts, &plan).status == BERTH_OK) Violate("Q9", "it takes no output");
  });
  repeat("unload_program()", [&] {
    berth_program* program = nullptr;
    TryLoad(rig, rig.chip(), workload.programs[0].segments[0][0], &program).Must();
    rig.Own("unload_program", rig.api().unload_program, program);
  });
  const Mapping host = Mapping::Shareable(4096).value();
  const auto range = Sized<berth_host_range>(
      {.address = host.bytes().data(), .size = 4096, .descriptor = host.descriptor()});
  repeat("unregister_host_memory()", [&] {
    berth_host_memory* memory = nullptr;
    CALL(rig, register_host_memory, rig.chip(), &range, &memory).Must();
    rig.Own("unregister_host_memory", rig.api().unregister_host_memory, memory);
  });
}

CONFORMANCE_CASE(Memory, MapsWhatItHasPacked, M9) {
  const auto* mapping =
      static_cast<const berth_mapping_extension*>(rig.Extension(BERTH_MAPPING_EXTENSION));
  if (mapping == nullptr) Unsupported("the driver has no extension \"mapping\"");
  const berth_tensor tensor = MakeTensor(BERTH_TYPE_F32, {37, 50});
  const std::string stored = Noise(TensorBytes(tensor), 1);
  const auto rows =
      Sized<berth_tensor_rows>({.tensor = tensor, .row_count = 37, .data = stored.data()});
  uint64_t size = 0;
  CALL(rig, measure_tensor, rig.chip(), BERTH_SPACE_PARAMETER, &tensor, &size).Must();
  const Mapping file = Mapping::Shareable(size).value();
  const auto pack = [&](uint64_t room) {
    return rig.Call("pack_tensor", mapping->pack_tensor, rig.driver(), rig.chip(), &rows,
                    file.bytes().data(), room);
  };
  pack(size - 1).MustBe({BERTH_INVALID_ARGUMENT}, "with too little room");
  pack(size).Must();
  const std::string packed(reinterpret_cast<const char*>(file.bytes().data()), size);

  const Owned<berth_memory> written = rig.Allocate(rig.chip(), size);
  const berth_span span = {written.get(), 0, size};
  CALL(rig, write_tensor, &span, &rows).Must();
  const uint64_t used = rig.Statistics(rig.chip()).used_bytes;
  berth_memory* memory = nullptr;
  rig.Call("map", mapping->map, rig.driver(), rig.chip(), file.descriptor(), size, &memory).Must();
  const Owned<berth_memory> mapped = rig.Own("free", rig.api().free, memory);
  Require(rig.Read({memory, 0, size}) == rig.Read(span),
          "it differs from what write_tensor() stores");
  Require(rig.Statistics(rig.chip()).used_bytes >= used + size, "mapped memory is not counted");
  rig.Write({memory}, Noise(size, 2));
  Require(std::ranges::equal(AsBytes(packed), file.bytes()), "a write has changed the file");
}

CONFORMANCE_CASE(Memory, IsReleasedByClose, M8) {
  const uint64_t most = InOnePiece(rig, rig.info(rig.chip()).memory_bytes / 3 * 2);
  const Owned<berth_memory> left = rig.Allocate(rig.chip(), most);
  rig.Close();
  rig.TryOpen().Must();
  rig.Allocate(rig.chip(), most);
}

}  // namespace
}  // namespace berth::conformance
