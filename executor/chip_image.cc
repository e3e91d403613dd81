#include "executor/chip_image.h"

#include <algorithm>

#include "base/status.h"
#include "calbin/conversions.h"
#include "calbin/state_groups.h"
#include "executor/parameter_streams.h"

namespace berth {
namespace {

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

}  // namespace

absl::Status WriteSections(const Calbin& calbin, std::span<const uint32_t> sections,
                           const berth_tensor& tensor, Driver& driver, const berth_span& to,
                           const std::stop_token& cancellation) {
  return StreamRows(calbin, sections, tensor, cancellation,
                    [&](const berth_tensor_rows& rows) { return driver.WriteTensor(to, rows); });
}

absl::StatusOr<ChipImage> ChipImage::Load(const Calbin& calbin, int logical_chip, const Chip& chip,
                                          const Footprint& footprint, uint32_t kv_pages,
                                          const std::stop_token& cancellation,
                                          std::atomic<uint64_t>* copied_bytes,
                                          const WeightCache& cache) {
  BERTH_RETURN_IF_ERROR(CheckNotCancelled(cancellation));
  ChipImage image = {.chip = chip, .footprint = footprint};
  PlanPart& bindings = image.bindings;
  std::vector<uint32_t> counts =
      PagesById(calbin.manifest(), calbin.manifest().chips(logical_chip), kv_pages);
  if (std::ranges::count(counts, kv_pages) == std::ssize(counts)) {
    bindings.kv_page_count = kv_pages;
  } else {
    bindings.kv_page_counts = std::move(counts);
  }
  BERTH_ASSIGN_OR_RETURN(
      DriverObject<berth_memory> mapped,
      cache.Map(calbin, logical_chip, chip, footprint, cancellation, copied_bytes));
  if (mapped != nullptr) {
    for (uint64_t offset = 0; const uint64_t size : footprint.parameter_bytes)
      bindings.parameters.push_back({mapped.get(), std::exchange(offset, offset + size), size});
    image.memory.push_back(std::move(mapped));
  } else {
    BERTH_ASSIGN_OR_RETURN(bindings.parameters, AllocateSpans(image, footprint.parameter_bytes));
    BERTH_RETURN_IF_ERROR(
        StreamParameters(calbin, calbin.manifest().chips(logical_chip), cancellation, copied_bytes,
                         [&](int id, const berth_tensor_rows& rows) {
                           return chip.driver->WriteTensor(bindings.parameters[id], rows);
                         }));
  }
  BERTH_ASSIGN_OR_RETURN(bindings.kv, AllocateSpans(image, footprint.kv_bytes));
  BERTH_ASSIGN_OR_RETURN(const auto workspace, AllocateSpans(image, {footprint.workspace_bytes}));
  bindings.workspace = workspace[0];

  for (const manifest::Program& program : calbin.manifest().programs()) {
    for (const manifest::Segment& segment : program.segments()) {
      const manifest::Stream& stream = segment.streams(logical_chip);
      if (IsEmpty(stream)) continue;
      BERTH_RETURN_IF_ERROR(CheckNotCancelled(cancellation));
      BERTH_ASSIGN_OR_RETURN(const ProgramImage code,
                             ImageOf(calbin, program, segment, logical_chip));
      BERTH_ASSIGN_OR_RETURN(image.programs[&stream], chip.driver->LoadProgram(chip.index, code));
    }
  }
  return image;
}

}  // namespace berth
