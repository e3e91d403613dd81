#include "compiler/fit.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "calbin/conversions.h"
#include "calbin/decoder.h"
#include "calbin/state_groups.h"
#include "calbin/verifier.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// The rest is for a driver's scratch and alignment.
constexpr double kUsableShare = 0.9;
constexpr uint32_t kMostKvTokens = 1U << 24;
// A batch is worth having if that many sequences of this length fit.
constexpr uint32_t kUsualLength = 2048;
// With fewer, downloading the logits takes less time than the chip's search through them.
constexpr uint32_t kFewestChoosingLanes = 4;

// What one of the model's chips holds, in the driver's layouts.
struct Sizes {
  uint64_t fixed = 0;
  std::vector<uint64_t> pages;  // One of each KV id.
};

absl::StatusOr<Sizes> Measure(const manifest::Chip& chip, const DriverTarget& target) {
  Sizes sizes = {chip.reservations().workspace_bytes() + 2 * chip.reservations().io_slot_bytes()};
  for (const manifest::Parameter& parameter : chip.parameters()) {
    BERTH_ASSIGN_OR_RETURN(const uint64_t bytes,
                           target.measure(BERTH_SPACE_PARAMETER, FromManifest(parameter.tensor())));
    sizes.fixed += bytes;
  }
  for (int id = 0; id < chip.kv_size(); ++id) {
    const berth_operand page = KvOperand(chip, id);
    BERTH_ASSIGN_OR_RETURN(sizes.pages.emplace_back(), target.measure(page.space, page.tensor));
  }
  return sizes;
}

// The KV room that the chips have left, up to that many full contexts.
absl::StatusOr<uint32_t> KvTokens(const manifest::Manifest& manifest, const CompileOptions& options,
                                  uint32_t contexts) {
  const manifest::Decoder& decoder = manifest.decoder();
  const uint32_t least = DivideRoundingUp(decoder.context_length(), decoder.page_length());
  std::vector<Sizes> chips;
  for (const manifest::Chip& chip : manifest.chips()) {
    BERTH_ASSIGN_OR_RETURN(chips.emplace_back(), Measure(chip, options.target.value()));
  }
  const auto bytes = [&](uint32_t pages) {
    uint64_t most = 0;
    for (int i = 0; const Sizes& chip : chips) {
      const std::vector counts = PagesById(manifest, manifest.chips(i++), pages + kGoldenPages);
      most = std::max(
          most, std::inner_product(counts.begin(), counts.end(), chip.pages.begin(), chip.fixed));
    }
    return most;
  };
  const auto room = static_cast<uint64_t>(kUsableShare * static_cast<double>(options.fit_bytes));
  if (bytes(least) > room) {
    return Invalid("--fit: the model needs ", FormatBytes(bytes(least)),
                   " with one full context, and the chip has ", FormatBytes(room),
                   " for it. Use a smaller --context or --weights, or more --chips.");
  }
  const auto counts = std::views::iota(
      least, std::min(least * contexts, kMostKvTokens / decoder.page_length()) + 1);
  const auto fits = [&](uint32_t pages) { return bytes(pages) <= room; };
  return *std::ranges::prev(std::ranges::partition_point(counts, fits)) * decoder.page_length();
}

// A copy of a decode program, which ends by reducing its logits to ChoosingOutputs().
absl::StatusOr<manifest::Program> Choosing(manifest::Program program, DecoderShape shape,
                                           const DriverTarget& target) {
  const manifest::Port logits = program.outputs(0);
  const auto in_output = [](uint64_t offset, const berth_tensor& tensor) {
    return berth_operand{.space = BERTH_SPACE_OUTPUT, .location = offset, .tensor = tensor};
  };
  const auto place = [&] {
    const uint64_t offset = RoundUp(program.output_bytes(), kPortAlignment);
    program.set_output_bytes(offset + sizeof(float) * shape.lanes);
    return offset;
  };
  program.set_name(program.name() + "_greedy");
  program.clear_outputs();
  for (const NamedTensor& output : ChoosingOutputs(shape)) {
    manifest::Port& port = *program.add_outputs();
    port.set_name(output.name);
    *port.mutable_tensor() = ToManifest(output.tensor);
    port.set_offset(place());
    port.set_chip(logits.chip());
  }
  const berth_operand x = in_output(
      logits.offset(),
      MakeTensor(BERTH_TYPE_F32, {shape.lanes, RowLength(FromManifest(logits.tensor())), 1}));
  const Command top = {
      BERTH_OP_TOP_K,
      {{},
       x,
       in_output(place(), MakeTensor(BERTH_TYPE_F32, {shape.lanes, 1, 1})),
       in_output(program.outputs(0).offset(), MakeTensor(BERTH_TYPE_I32, {shape.lanes, 1, 1}))}};
  const Command sum = {
      BERTH_OP_REDUCE,
      {{},
       x,
       in_output(program.outputs(1).offset(), MakeTensor(BERTH_TYPE_F32, {shape.lanes, 1}))}};
  const auto chip = static_cast<int>(logits.chip());
  auto& segments = *program.mutable_segments();
  const auto last = std::find_if(segments.rbegin(), segments.rend(), [&](const auto& segment) {
    return !IsEmpty(segment.streams(chip));
  });
  for (const Command& command : {Completed(top), Completed(sum)}) {
    BERTH_RETURN_IF_ERROR(target.check_support(command));
    *last->mutable_streams(chip)->add_commands() = ToManifest(command);
  }
  return program;
}

}  // namespace

absl::StatusOr<CompileOptions> FitShapes(const manifest::Manifest& outline,
                                         CompileOptions options) {
  if (!outline.has_decoder() || outline.decoder().embedding_width() > 0)
    return Invalid("--fit is for decoders that generate");
  BERTH_ASSIGN_OR_RETURN(const uint32_t tokens, KvTokens(outline, options, kMaxDecodeBatch));
  const uint32_t sequences = tokens / std::min(kUsualLength, outline.decoder().context_length());
  // A chip's memory is the best sign of its speed that every driver gives.
  const uint32_t size = options.fit_bytes >= 36 * kGiB ? 4 : options.fit_bytes >= 14 * kGiB ? 2 : 1;
  options.longest_chunk = 256 * size;
  options.batches = {1, 4};
  for (uint32_t lanes = 8; lanes <= std::min(sequences, 16 * size); lanes *= 2)
    options.batches.push_back(lanes);
  return options;
}

absl::Status FinishFitting(const CompileOptions& options, manifest::Manifest& manifest) {
  for (int i = 0, count = manifest.programs_size(); i < count; ++i) {
    const DecoderShape shape = DecoderProgram::Find(manifest, i)->shape();
    if (shape.lanes < kFewestChoosingLanes) continue;
    absl::StatusOr<manifest::Program> program =
        Choosing(manifest.programs(i), shape, options.target.value());
    if (absl::IsUnimplemented(program.status())) continue;
    BERTH_ASSIGN_OR_RETURN(*manifest.add_programs(), std::move(program));
  }
  for (manifest::Chip& chip : *manifest.mutable_chips())
    *chip.mutable_reservations() =
        ComputeReservations(manifest, chip, chip.reservations().workspace_bytes());
  BERTH_ASSIGN_OR_RETURN(const uint32_t tokens,
                         KvTokens(manifest, options, options.batches.back()));
  manifest::Property& property = *manifest.add_properties();
  property.set_key(kKvTokensProperty);
  property.set_value(absl::StrCat(tokens));
  options.report(absl::StrCat("for a chip of ", FormatBytes(options.fit_bytes),
                              ": batches of up to ", options.batches.back(), ", chunks of up to ",
                              options.longest_chunk, " tokens, and KV room for ", tokens));
  return absl::OkStatus();
}

}  // namespace berth
