#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/byte_size.h"
#include "base/status.h"
#include "diagnosis/checks.h"
#include "diagnosis/test_job.h"

namespace berth {
namespace {

constexpr uint64_t kQuickBytes = 32 * kMiB;
constexpr uint64_t kLargestAllocation = 256 * kMiB;
constexpr uint64_t kPieceBytes = kMiB;

// Each word is `mask` over its mixed position, or over zero. With a pattern and its opposite, every
// bit is tried both ways. With positions, two addresses that reach the same cell show too.
struct Pattern {
  uint64_t mask;
  bool has_positions;
};
constexpr auto kPatterns = std::to_array<Pattern>({{0, true},
                                                   {~uint64_t{0}, true},
                                                   {0x5555'5555'5555'5555, false},
                                                   {0xAAAA'AAAA'AAAA'AAAA, false}});
constexpr size_t kQuickPatterns = 2;

void Fill(const Pattern& pattern, uint64_t position, MutableBytes bytes) {
  constexpr uint64_t kOdd = 0x9E37'79B9'7F4A'7C15;
  const uint64_t step = pattern.has_positions ? kOdd : 0;
  uint64_t mixed = position / sizeof(uint64_t) * step;
  for (uint64_t& word : MutableViewAs<uint64_t>(bytes)) word = (mixed += step) ^ pattern.mask;
}

absl::Status CompareBytes(Bytes actual, Bytes expected, uint64_t position) {
  if (std::memcmp(actual.data(), expected.data(), expected.size()) == 0) return absl::OkStatus();
  const auto [got, wanted] = std::ranges::mismatch(actual, expected);
  const int bit = std::countr_zero(static_cast<unsigned>(*got ^ *wanted));
  return Error(absl::StatusCode::kDataLoss, "bit ", bit, " of byte ",
               position + (got - actual.begin()), " under test was written as ",
               static_cast<int>(*wanted) >> bit & 1, " and read as ",
               static_cast<int>(*got) >> bit & 1);
}

// All are held at once, so that none can be another's memory again.
absl::StatusOr<std::vector<berth_span>> TakeMemory(const Bench& bench,
                                                   std::vector<DriverObject<berth_memory>>& held) {
  const uint64_t most = bench.chip.info().max_allocation_bytes;
  const uint64_t largest = most > 0 ? std::min(most, kLargestAllocation) : kLargestAllocation;
  std::vector<berth_span> pieces;
  uint64_t left = bench.is_long() ? bench.room : std::min(bench.room, kQuickBytes);
  while (const uint64_t size = std::min(left, largest) / kKiB * kKiB) {
    absl::StatusOr<DriverObject<berth_memory>> memory = AllocateOn(bench.chip, size);
    // A driver need not give out the last of its memory.
    if (absl::IsResourceExhausted(memory.status())) break;
    BERTH_ASSIGN_OR_RETURN(held.emplace_back(), std::move(memory));
    for (uint64_t offset = 0; offset < size; offset += kPieceBytes)
      pieces.push_back({held.back().get(), offset, std::min(kPieceBytes, size - offset)});
    left -= size;
  }
  if (pieces.empty()) return absl::ResourceExhaustedError("the chip has no free memory");
  return pieces;
}

}  // namespace

Finding CheckMemory(const Bench& bench, std::string& part) {
  part = "memory";
  std::vector<DriverObject<berth_memory>> held;
  BERTH_ASSIGN_OR_RETURN(const std::vector<berth_span> pieces, TakeMemory(bench, held));
  const auto patterns =
      std::span(kPatterns).first(bench.is_long() ? kPatterns.size() : kQuickPatterns);
  std::vector<uint64_t> expected(kPieceBytes / sizeof(uint64_t));
  std::vector<std::byte> actual(kPieceBytes);
  uint64_t position = 0;
  for (const Pattern& pattern : patterns) {
    for (const bool is_reading : {false, true}) {
      position = 0;
      for (const berth_span& piece : pieces) {
        BERTH_RETURN_IF_ERROR(bench.CheckWanted());
        const MutableBytes bytes = AsMutableBytes(expected).first(piece.size);
        Fill(pattern, position, bytes);
        BERTH_RETURN_IF_ERROR(is_reading ? bench.chip.driver->Read(piece, actual.data())
                                         : bench.chip.driver->Write(piece, bytes.data()));
        if (is_reading) BERTH_RETURN_IF_ERROR(CompareBytes(actual, bytes, position));
        position += piece.size;
      }
    }
  }
  return absl::StrCat(patterns.size(), " patterns in ", FormatBytes(position), " of ",
                      FormatBytes(bench.chip.info().memory_bytes));
}

Finding CheckTransfers(const Bench& bench, std::string& part) {
  part = "transfers to and from the host";
  const uint64_t size = std::min(bench.room / 2, 4 * kMiB) / kKiB * kKiB;
  if (size == 0) return absl::ResourceExhaustedError("the chip has no free memory");
  BERTH_ASSIGN_OR_RETURN(const auto job,
                         TestJob::Create({&bench.chip, 1}, {.block_bytes = size}, bench.room));
  for (const Pattern& pattern : kPatterns) {
    Fill(pattern, 0, job->sent(0));
    BERTH_RETURN_IF_ERROR(job->Run(bench).status());
    BERTH_RETURN_IF_ERROR(CompareBytes(job->received(0), job->sent(0), 0));
  }
  return absl::StrCat(kPatterns.size(), " round trips of ", FormatBytes(size));
}

}  // namespace berth
