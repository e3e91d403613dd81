#include "executor/chip_image.h"

#include <algorithm>
#include <numeric>

#include "base/byte_size.h"
#include "base/status.h"
#include "calbin/conversions.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// Small enough to stay in a core's cache from the read to the driver's copy.
constexpr uint64_t kPieceBytes = 256 * kKiB;

// One allocation, cut into spans of these sizes.
absl::StatusOr<std::vector<berth_span>> AllocateSpans(ChipImage& image,
                                                      const std::vector<uint64_t>& sizes) {
  BERTH_ASSIGN_OR_RETURN(
      DriverObject<berth_memory> memory,
      image.chip.driver->Allocate(image.chip.index, std::reduce(sizes.begin(), sizes.end())));
  std::vector<berth_span> spans;
  uint64_t offset = 0;
  for (const uint64_t size : sizes) {
    spans.push_back({.memory = memory.get(), .offset = offset, .size = size});
    offset += size;
  }
  image.memory.push_back(std::move(memory));
  return spans;
}

absl::Status WriteParameter(const Calbin& calbin, const manifest::Parameter& parameter,
                            Driver& driver, const berth_span& to) {
  auto rows = Sized<berth_tensor_rows>({.tensor = FromManifest(parameter.tensor())});
  const uint64_t row_bytes = RowBytes(rows.tensor);
  const uint64_t piece_bytes = std::max<uint64_t>(kPieceBytes / row_bytes, 1) * row_bytes;
  return calbin.StreamSection(parameter.section(), piece_bytes, [&](Bytes piece) {
    rows.first_row += rows.row_count;
    rows.row_count = piece.size() / row_bytes;
    rows.data = piece.data();
    return driver.WriteTensor(to, rows);
  });
}

}  // namespace

absl::StatusOr<ChipImage> ChipImage::Load(const Calbin& calbin, int logical_chip, const Chip& chip,
                                          const Footprint& footprint, uint32_t kv_pages) {
  ChipImage image = {.chip = chip, .footprint = footprint};
  PlanPart& bindings = image.bindings;
  bindings.kv_page_count = kv_pages;
  BERTH_ASSIGN_OR_RETURN(bindings.parameters, AllocateSpans(image, footprint.parameter_bytes));
  BERTH_ASSIGN_OR_RETURN(bindings.kv, AllocateSpans(image, footprint.kv_bytes));
  BERTH_ASSIGN_OR_RETURN(const auto workspace, AllocateSpans(image, {footprint.workspace_bytes}));
  bindings.workspace = workspace[0];

  const auto& parameters = calbin.manifest().chips(logical_chip).parameters();
  for (int id = 0; id < parameters.size(); ++id) {
    BERTH_RETURN_IF_ERROR(
        WriteParameter(calbin, parameters[id], *chip.driver, bindings.parameters[id]));
  }
  for (const manifest::Program& program : calbin.manifest().programs()) {
    auto& segments = image.programs.emplace_back();
    for (const manifest::Segment& segment : program.segments()) {
      BERTH_ASSIGN_OR_RETURN(const ProgramImage code,
                             ImageOf(calbin, program, segment, logical_chip));
      BERTH_ASSIGN_OR_RETURN(segments.emplace_back(), chip.driver->LoadProgram(chip.index, code));
    }
  }
  return image;
}

}  // namespace berth
