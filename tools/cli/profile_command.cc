// profile: where the time of a job goes, by op, layer and command.

#include <map>
#include <ranges>

#include "absl/strings/str_format.h"
#include "base/file.h"
#include "base/status.h"
#include "server/diagnostic_messages.h"
#include "tools/cli/bare_chips.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/local_runtime.h"
#include "tools/cli/terminal.h"
#include "tools/cli/trace_writer.h"

namespace berth::cli {
namespace {

using Row = v1::Profile::Row;

constexpr int kSlowestLayers = 8;

struct ProfileArguments : CommonArguments {
  std::string file;
  std::string model;
  RuntimeOptions local;
  ProfileRequest request;
  std::string trace;
  bool lists_all = false;
};

absl::StatusOr<v1::Profile> TakeProfile(const ProfileArguments& arguments) {
  if (!arguments.model.empty()) {
    v1::ProfileRequest request;
    request.set_model(arguments.model);
    for (const std::string& name : arguments.request.programs) request.add_programs(name);
    request.set_context_tokens(arguments.request.context_tokens);
    return Client(arguments.endpoint).ProfileModel(request);
  }
  BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(arguments.file));
  BERTH_ASSIGN_OR_RETURN(const BareChips bare,
                         BareChips::Open(arguments.local.drivers, calbin->manifest().chips_size(),
                                         arguments.local.threads));
  BERTH_ASSIGN_OR_RETURN(const Profile profile,
                         ProfileCalbin(calbin, bare.chips, arguments.request));
  return ToApi(profile);
}

std::string Percent(double share) {
  return share > 0 ? absl::StrFormat("%.0f%%", 100 * share) : "";
}

template <typename Rows>
std::string FormatRows(const std::string& heading, const Rows& rows, const Row& total,
                       std::string (*name)(const Row&)) {
  Table table = {{heading, "COMMANDS", "MS", "TIME", "ARITHMETIC", "BANDWIDTH"}};
  for (const Row& row : rows) {
    table.push_back({name(row), absl::StrCat(row.commands()),
                     absl::StrFormat("%.3f", 1e3 * row.seconds()),
                     Percent(row.seconds() / total.seconds()), Percent(row.arithmetic_share()),
                     Percent(row.bandwidth_share())});
  }
  return FormatTable(table) + "\n";
}

std::string Format(const v1::Profile& profile, bool lists_all) {
  std::string text;
  for (const v1::Profile::Job& job : profile.jobs()) {
    const Row& total = job.total();
    absl::StrAppendFormat(&text, "%s takes %.3f ms. Its %d commands add up to %.3f ms.\n\n",
                          job.program(), 1e3 * job.seconds(), total.commands(),
                          1e3 * total.seconds());
    text += FormatRows("OP", job.ops(), total, [](const Row& row) { return row.op(); });
    text +=
        FormatRows(lists_all ? "LAYER" : "SLOWEST LAYERS",
                   job.layers() | std::views::take(lists_all ? job.layers_size() : kSlowestLayers),
                   total, [](const Row& row) { return row.layer(); });
    if (!lists_all) continue;
    text += FormatRows("COMMAND", job.commands(), total, [](const Row& row) {
      return absl::StrCat(row.chip(), ": ", row.op(), " ", row.layer());
    });
  }
  text += "The shares are of the best that the chip was seen to do:";
  const auto& peaks = profile.peak_operations_per_s();
  for (const auto& [type, peak] : std::map<std::string, double>(peaks.begin(), peaks.end()))
    absl::StrAppendFormat(&text, " %.0f GOP/s in %s,", peak / 1e9, type);
  text += profile.peak_bytes_per_s() > 0
              ? absl::StrFormat(" %.1f GB/s.\n", profile.peak_bytes_per_s() / 1e9)
              : " and it had no room for a test of its bandwidth.\n";
  if (profile.timed_by_driver()) return text;
  return text +
         "The driver cannot time commands, so each ran as a job of its own, with a job's "
         "overhead.\n";
}

// A driver gives durations and no times, so each chip's commands are laid end to end.
Trace TraceOf(const v1::Profile& profile) {
  TraceWriter writer;
  for (const v1::Profile::Job& job : profile.jobs()) {
    std::map<std::string, double> ends_us;
    for (const Row& command : job.commands()) {
      writer.UseTrack(job.program(), command.chip());
      double& end_us = ends_us[command.chip()];
      // Perfetto counts in nanoseconds, and rounding must not make two slices overlap.
      const double duration_us = std::max(1e6 * command.seconds() - 0.001, 0.0);
      auto& args = *writer.AddSlice(command.op(), end_us, duration_us).mutable_args();
      end_us += 1e6 * command.seconds();
      args["layer"] = command.layer();
      args["arithmetic"] = Percent(command.arithmetic_share());
      args["bandwidth"] = Percent(command.bandwidth_share());
    }
  }
  return writer.trace();
}

absl::Status ProfileCommand(const ProfileArguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const v1::Profile profile, TakeProfile(arguments));
  if (!arguments.trace.empty())
    BERTH_RETURN_IF_ERROR(WriteFile(arguments.trace, ToJson(TraceOf(profile))));
  return Report(arguments.json, profile, Format(profile, arguments.lists_all));
}

}  // namespace

void AddProfileCommand(Commands& commands) {
  auto [command, arguments] =
      commands.Add("profile", "Time each command and layer of a calbin, or of a model on a server",
                   ProfileCommand);
  Command subject = command.AddAlternatives("What to profile");
  subject.Add("FILE", arguments.file, "A calbin");
  const Flag model = subject.Add("--model", arguments.model, "A model on a server")
                         .Utf8()
                         .NotEmpty()
                         .Label("NAME");
  AddDriverFlag(command, arguments.local).Excludes(model);
  AddThreadsFlag(command, arguments.local).Excludes(model);
  command
      .AddRepeated("--program", arguments.request.programs,
                   "A program to time (default: the largest prefill and the smallest decode)")
      .Utf8()
      .Label("NAME");
  command
      .Add("--context-tokens", arguments.request.context_tokens,
           "What each sequence of a decode step has before it")
      .ShowDefault();
  command.Add("-o,--output", arguments.trace, "Write a trace for Perfetto too").Label("FILE");
  command.AddSwitch("--all", arguments.lists_all, "List every layer and every command");
}

}  // namespace berth::cli
