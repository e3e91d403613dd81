#include "executor/chip_image.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <numeric>

#include "base/byte_size.h"
#include "base/host.h"
#include "base/status.h"
#include "calbin/conversions.h"
#include "calbin/expert_pools.h"
#include "calbin/state_groups.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// Small enough to stay in a core's cache from the read to the driver's copy.
constexpr uint64_t kPieceBytes = 256 * kKiB;
constexpr uint64_t kBytesForAThread = 16 * kMiB;
constexpr int kMostThreads = 8;

absl::Status Check(const std::stop_token& cancellation) {
  return cancellation.stop_requested() ? absl::CancelledError("the load was cancelled")
                                       : absl::OkStatus();
}

// As few allocations as the chip allows, cut into spans of these sizes.
absl::StatusOr<std::vector<berth_span>> AllocateSpans(ChipImage& image,
                                                      const std::vector<uint64_t>& sizes) {
  const uint64_t most = image.chip.info().max_allocation_bytes;
  std::vector<berth_span> spans;
  while (spans.size() < sizes.size()) {
    const size_t first = spans.size();
    uint64_t total = 0;
    do {
      spans.push_back({.offset = total, .size = sizes[spans.size()]});
      total += spans.back().size;
    } while (spans.size() < sizes.size() && (most == 0 || total + sizes[spans.size()] <= most));
    BERTH_ASSIGN_OR_RETURN(image.memory.emplace_back(),
                           image.chip.driver->Allocate(image.chip.index, total));
    for (berth_span& span : std::span(spans).subspan(first))
      span.memory = image.memory.back().get();
  }
  return spans;
}

// Reading, hashing and packing are the host's work, so a large model gets several threads.
absl::Status WriteParameters(const Calbin& calbin, const manifest::Chip& source,
                             const ChipImage& image, const std::stop_token& cancellation,
                             std::atomic<uint64_t>* copied_bytes) {
  std::vector<int> ids(source.parameters_size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::stable_sort(ids, std::greater(),
                           [&](int id) { return image.footprint.parameter_bytes[id]; });
  std::atomic<size_t> next = 0;
  const auto write = [&] {
    absl::Status status;
    for (size_t i = 0; status.ok() && (i = next++) < ids.size();) {
      const manifest::Parameter& parameter = source.parameters(ids[i]);
      const std::vector<uint32_t> sections = SectionsOf(parameter);
      if (sections[0] == kNoSection) continue;
      status = WriteSections(calbin, sections, FromManifest(parameter.tensor()), *image.chip.driver,
                             image.bindings.parameters[ids[i]], cancellation);
      if (copied_bytes != nullptr) *copied_bytes += TensorBytes(FromManifest(parameter.tensor()));
    }
    if (!status.ok()) next = ids.size();
    return status;
  };
  const uint64_t threads =
      std::min<uint64_t>(source.reservations().parameter_bytes() / kBytesForAThread,
                         std::min(UsableCores(), kMostThreads));
  std::vector<std::future<absl::Status>> others;
  while (others.size() + 1 < threads) others.push_back(std::async(std::launch::async, write));
  absl::Status status = write();
  for (std::future<absl::Status>& other : others) status.Update(other.get());
  return status;
}

}  // namespace

absl::Status WriteSections(const Calbin& calbin, std::span<const uint32_t> sections,
                           const berth_tensor& tensor, Driver& driver, const berth_span& to,
                           const std::stop_token& cancellation) {
  auto rows = Sized<berth_tensor_rows>({.tensor = tensor});
  const uint64_t row_bytes = RowBytes(rows.tensor);
  const uint64_t piece_bytes = std::max<uint64_t>(kPieceBytes / row_bytes, 1) * row_bytes;
  for (const uint32_t section : sections) {
    BERTH_RETURN_IF_ERROR(calbin.StreamSection(section, piece_bytes, [&](Bytes piece) {
      BERTH_RETURN_IF_ERROR(Check(cancellation));
      rows.first_row += rows.row_count;
      rows.row_count = piece.size() / row_bytes;
      rows.data = piece.data();
      return driver.WriteTensor(to, rows);
    }));
  }
  return absl::OkStatus();
}

absl::StatusOr<ChipImage> ChipImage::Load(const Calbin& calbin, int logical_chip, const Chip& chip,
                                          const Footprint& footprint, uint32_t kv_pages,
                                          const std::stop_token& cancellation,
                                          std::atomic<uint64_t>* copied_bytes) {
  BERTH_RETURN_IF_ERROR(Check(cancellation));
  ChipImage image = {.chip = chip, .footprint = footprint};
  PlanPart& bindings = image.bindings;
  std::vector<uint32_t> counts =
      PagesById(calbin.manifest(), calbin.manifest().chips(logical_chip), kv_pages);
  if (std::ranges::count(counts, kv_pages) == std::ssize(counts)) {
    bindings.kv_page_count = kv_pages;
  } else {
    bindings.kv_page_counts = std::move(counts);
  }
  BERTH_ASSIGN_OR_RETURN(bindings.parameters, AllocateSpans(image, footprint.parameter_bytes));
  BERTH_ASSIGN_OR_RETURN(bindings.kv, AllocateSpans(image, footprint.kv_bytes));
  BERTH_ASSIGN_OR_RETURN(const auto workspace, AllocateSpans(image, {footprint.workspace_bytes}));
  bindings.workspace = workspace[0];

  BERTH_RETURN_IF_ERROR(WriteParameters(calbin, calbin.manifest().chips(logical_chip), image,
                                        cancellation, copied_bytes));
  for (const manifest::Program& program : calbin.manifest().programs()) {
    for (const manifest::Segment& segment : program.segments()) {
      const manifest::Stream& stream = segment.streams(logical_chip);
      if (IsEmpty(stream)) continue;
      BERTH_RETURN_IF_ERROR(Check(cancellation));
      BERTH_ASSIGN_OR_RETURN(const ProgramImage code,
                             ImageOf(calbin, program, segment, logical_chip));
      BERTH_ASSIGN_OR_RETURN(image.programs[&stream], chip.driver->LoadProgram(chip.index, code));
    }
  }
  return image;
}

}  // namespace berth
