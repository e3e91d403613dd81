// plan: what each partition of a model would take and give, from its settings alone.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "base/utf8.h"
#include "simulator/forecast.h"
#include "tools/cli/commands.h"
#include "tools/cli/compilation.h"
#include "tools/cli/load_flags.h"
#include "tools/cli/reservations.h"
#include "tools/cli/terminal.h"

namespace berth::cli {
namespace {

struct PlanArguments : CommonArguments {
  std::string source;
  std::string profile;
  std::vector<uint32_t> chip_counts = {1, 2, 4, 8};
  uint32_t prompt_tokens = 512;
  uint32_t kv_tokens = 0;
  CompileOptions compile;
};

// Enough to average over the choice of experts.
constexpr uint32_t kDecodeSteps = 8;

uint64_t LargestChip(const Plan::Partition& partition) {
  return std::ranges::max(partition.reservations(), {}, &Inspection::Chip::total_bytes)
      .total_bytes();
}

void Measure(const manifest::Manifest& manifest, const sim::Profile& profile, const Plan& plan,
             Plan::Partition& partition) {
  partition.set_fits(LargestChip(partition) <= plan.chip_memory_bytes());
  const uint32_t prompt = plan.prompt_tokens();
  partition.set_prefill_tokens_per_s(
      prompt / sim::ForecastTokens(manifest, profile, 0, prompt).time.count());
  const uint32_t steps = std::min(kDecodeSteps, manifest.decoder().context_length() - prompt);
  sim::Seconds time{};
  for (uint32_t step = 0; step < steps; ++step) {
    const sim::Forecast token = sim::ForecastTokens(manifest, profile, prompt + step, 1);
    time += token.time;
    partition.set_link_bytes_per_token(token.link_bytes);
    partition.set_handoff_bytes_per_token(token.handoff_bytes);
  }
  partition.set_decode_tokens_per_s(steps / time.count());
}

std::string Format(const Plan& plan) {
  Table table = {{"CHIPS", "PARALLEL", "LARGEST CHIP", "LONGEST SEQUENCE", "FITS", "LINKS/TOKEN",
                  "VIA HOST/TOKEN", "PREFILL/S", "DECODE/S"}};
  std::string refusals;
  for (const Plan::Partition& row : plan.partitions()) {
    if (!row.refusal().empty()) {
      absl::StrAppendFormat(&refusals, "%s on %d chips: %s\n", row.parallel(), row.chips(),
                            row.refusal());
      continue;
    }
    uint64_t sequence_bytes = 0;
    for (const Inspection::Chip& chip : row.reservations()) sequence_bytes += chip.sequence_bytes();
    table.push_back({absl::StrCat(row.chips()), row.parallel(), FormatBytes(LargestChip(row)),
                     FormatBytes(sequence_bytes), row.fits() ? "yes" : "no",
                     FormatBytes(row.link_bytes_per_token()),
                     FormatBytes(row.handoff_bytes_per_token()),
                     absl::StrFormat("%.0f", row.prefill_tokens_per_s()),
                     absl::StrFormat("%.1f", row.decode_tokens_per_s())});
  }
  return absl::StrFormat(
      "%s\n%sTokens a second are modelled: one sequence with a prompt of %d, on chips of the "
      "profile %s with %s.\n",
      FormatTable(table), PrintableLines(refusals), plan.prompt_tokens(), Quoted(plan.profile()),
      FormatBytes(plan.chip_memory_bytes()));
}

absl::Status PlanCommand(const PlanArguments& arguments) {
  sim::Profile profile;
  if (!arguments.profile.empty()) {
    BERTH_ASSIGN_OR_RETURN(profile, sim::Profile::Read(arguments.profile));
  }
  // What is wrong with the source itself is no partition's refusal.
  CompileOptions options = arguments.compile;
  options.warn = PrintWarning;
  BERTH_ASSIGN_OR_RETURN(const manifest::Manifest whole, Outline(arguments.source, options));
  options.warn = IgnoreWarning;  // Each partition would repeat them.
  if (!whole.has_decoder())
    return Invalid(Quoted(arguments.source), " is an encoder, and `plan` is for decoders");

  Plan plan;
  plan.set_profile(Printable(profile.name));
  plan.set_chip_memory_bytes(static_cast<uint64_t>(profile.memory_gib * kGiB));
  plan.set_prompt_tokens(std::min(arguments.prompt_tokens, whole.decoder().context_length() - 1));
  for (const uint32_t chips : arguments.chip_counts) {
    for (const std::string_view parallel :
         std::span(kPartitionNames).first(chips > 1 ? kPartitionNames.size() : 1)) {
      options.chips = chips;
      options.parallel = parallel;
      Plan::Partition& partition = *plan.add_partitions();
      partition.set_chips(chips);
      if (chips > 1) partition.set_parallel(parallel);
      const absl::StatusOr<manifest::Manifest> manifest = Outline(arguments.source, options);
      if (!manifest.ok()) {
        partition.set_refusal(manifest.status().message());
        continue;
      }
      *partition.mutable_reservations() = ReservationsOf(*manifest, arguments.kv_tokens);
      Measure(*manifest, profile, plan, partition);
    }
  }
  return Report(arguments.json, plan, Format(plan));
}

}  // namespace

void AddPlanCommand(Commands& commands) {
  auto [command, arguments] =
      commands.Add("plan", "Compare a model's partitions, without its weights", PlanCommand);
  command.Add("SOURCE", arguments.source, kSourceHelp).Required();
  command.Add("--profile", arguments.profile, "A JSON file that describes a chip").Label("FILE");
  command
      .AddList("--chips", arguments.chip_counts, "The numbers of chips to try (default: 1,2,4,8)")
      .Between(1, 64);
  command.Add("--prompt-tokens", arguments.prompt_tokens, "The tokens before the first decoded one")
      .Between(1, 1 << 20)
      .ShowDefault();
  AddCompileFlags(command, arguments.compile);
  AddBatchFlag(command, arguments.compile);
  AddKvTokensFlag(command, arguments.kv_tokens);
}

}  // namespace berth::cli
