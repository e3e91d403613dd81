#include "calbin/state_groups.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "calbin/conversions.h"

namespace berth {
namespace {

// A model has at most this many jobs in flight.
constexpr uint32_t kJobsInFlight = 2;
// Recurrent slots that stay free for checkpoints when every sequence is in a job.
constexpr uint32_t kSpareSlots = 4;

// The most lanes and the most tokens that any program has.
DecoderShape LargestShape(const manifest::Manifest& manifest) {
  DecoderShape largest;
  for (const manifest::Program& program : manifest.programs()) {
    const manifest::Tensor& positions = program.inputs(kPositions).tensor();
    largest = {std::max(largest.lanes, positions.dimensions(0)),
               std::max(largest.tokens, positions.dimensions(1))};
  }
  return largest;
}

// A sequence keeps the page that it is in, and the window before that page's start, so that another
// can go on from there.
uint32_t WindowPages(const manifest::Decoder& decoder, const manifest::StateGroup& group) {
  return DivideRoundingUp(group.window() - 1, decoder.page_length()) + 1;
}

uint64_t BytesOf(const manifest::Reservations& reservations, std::span<const uint32_t> pages) {
  uint64_t bytes = SaturatingMultiply(reservations.kv_page_bytes(), pages[0]);
  for (size_t group = 1; const uint64_t page_bytes : reservations.group_page_bytes())
    bytes = SaturatingAdd(bytes, SaturatingMultiply(page_bytes, pages[group++]));
  return bytes;
}

}  // namespace

uint32_t MostSequences(const manifest::Manifest& manifest) {
  return std::max(LargestShape(manifest).lanes, kJobsInFlight);
}

std::vector<uint32_t> PagesByGroup(const manifest::Manifest& manifest, uint32_t kv_pages) {
  const manifest::Decoder& decoder = manifest.decoder();
  std::vector<uint32_t> pages(1 + decoder.state_groups_size(), kv_pages);
  if (kv_pages <= kGoldenPages) return pages;
  for (size_t index = 1; const manifest::StateGroup& group : decoder.state_groups()) {
    const uint64_t sequences = std::min(MostSequences(manifest), kv_pages - kGoldenPages);
    if (group.is_recurrent()) {
      // A job reads one slot and writes another.
      pages[index++] = kGoldenPages + 2 * sequences + kSpareSlots;
      continue;
    }
    const uint64_t chunk = DivideRoundingUp(LargestShape(manifest).tokens, decoder.page_length());
    pages[index++] = std::min<uint64_t>(
        kv_pages, kGoldenPages + sequences * WindowPages(decoder, group) + kJobsInFlight * chunk);
  }
  return pages;
}

std::vector<uint32_t> PagesById(const manifest::Manifest& manifest, const manifest::Chip& chip,
                                uint32_t kv_pages) {
  const std::vector<uint32_t> by_group = PagesByGroup(manifest, kv_pages);
  std::vector<uint32_t> pages(chip.kv_size(), kv_pages);
  for (int id = 0; id < chip.planes_size(); ++id) pages[id] = by_group[chip.planes(id).group()];
  return pages;
}

berth_operand KvOperand(const manifest::Chip& chip, int id) {
  const bool is_plain = id < chip.planes_size() && chip.planes(id).is_plain();
  return {.space = is_plain ? BERTH_SPACE_STATE : BERTH_SPACE_KV,
          .location = static_cast<uint64_t>(id),
          .tensor = FromManifest(chip.kv(id))};
}

uint64_t ReservedBytes(const manifest::Manifest& manifest, const manifest::Chip& chip,
                       uint32_t kv_pages) {
  const manifest::Reservations& stated = chip.reservations();
  return SaturatingAdd(
      SaturatingAdd(stated.parameter_bytes(), BytesOf(stated, PagesByGroup(manifest, kv_pages))),
      stated.workspace_bytes() + kJobsInFlight * stated.io_slot_bytes());
}

uint64_t SequenceBytes(const manifest::Manifest& manifest, const manifest::Chip& chip,
                       uint32_t tokens) {
  const manifest::Decoder& decoder = manifest.decoder();
  std::vector<uint32_t> pages = {DivideRoundingUp(tokens, decoder.page_length())};
  for (const manifest::StateGroup& group : decoder.state_groups())
    pages.push_back(group.is_recurrent() ? 1 : std::min(pages[0], WindowPages(decoder, group)));
  return BytesOf(chip.reservations(), pages);
}

FixedTables::FixedTables(const manifest::Manifest& manifest, uint32_t kv_pages, size_t tokens,
                         size_t lane) {
  const manifest::Decoder& decoder = manifest.decoder();
  const size_t own = DivideRoundingUp<size_t>(tokens, decoder.page_length());
  for (int group = -1; const uint32_t count : PagesByGroup(manifest, kv_pages)) {
    std::vector<int32_t>& table = tables.emplace_back();
    if (group >= 0 && decoder.state_groups(group).is_recurrent()) {
      table.assign(2, static_cast<int32_t>(lane % count));
    } else {
      for (size_t i = 0; i < own; ++i)
        table.push_back(static_cast<int32_t>((lane * own + i) % count));
    }
    ++group;
  }
}

LaneInput FixedTables::Lane(std::span<const int32_t> tokens, size_t first_position) const {
  LaneInput lane = {tokens, static_cast<int32_t>(first_position), tables[0]};
  std::copy(tables.begin() + 1, tables.end(), lane.tables.begin());
  return lane;
}

}  // namespace berth
