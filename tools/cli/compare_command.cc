// compare: a driver against the reference kernels, command by command.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/utf8.h"
#include "executor/comparison.h"
#include "executor/tensor_ports.h"
#include "tools/cli/bare_chips.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.pb.h"
#include "tools/cli/tensor_files.h"
#include "tools/cli/terminal.h"

namespace berth::cli {
namespace {

struct CompareArguments : CommonArguments {
  std::string source;
  std::vector<std::string> drivers = {"sim"};
  PortFiles inputs;
  double tolerance = -1;
  bool lists_all = false;
};

absl::StatusOr<std::vector<ComparedJob>> JobsFor(const manifest::Manifest& manifest,
                                                 const PortFiles& files) {
  std::vector<ComparedJob> jobs;
  if (files.empty()) {
    for (const manifest::GoldenStep& step : manifest.golden())
      jobs.push_back({static_cast<int>(step.program()), step.input()});
    return jobs;
  }
  if (manifest.has_decoder())
    return Invalid("a decoder takes no --input. It is compared on the tokens of its golden.");
  BERTH_ASSIGN_OR_RETURN(const std::vector<HostTensor> inputs, ReadInputs(files));
  BERTH_ASSIGN_OR_RETURN(TensorWork work, FitTensors(manifest, inputs));
  jobs.push_back({work.program, std::move(work.input)});
  return jobs;
}

void Fill(const CommandError& error, Comparison::Command& out) {
  out.set_program(Printable(error.program));
  out.set_chip(error.chip);
  out.set_layer(Printable(error.layer));
  out.set_op(error.op);
  out.set_error(error.error);
  out.set_tolerance(error.tolerance);
}

std::string Describe(const CommandError& error) {
  const std::string where =
      error.op.empty()
          ? absl::StrCat("the whole of ", Quoted(error.program))
          : absl::StrCat(error.layer.empty() ? "a layer without a name" : Quoted(error.layer), " (",
                         error.op, " in ", Quoted(error.program), ", on ", error.chip, ")");
  return absl::StrFormat("%s: relative error %.3g, tolerance %g", where, error.error,
                         error.tolerance);
}

absl::Status CompareCommand(const CompareArguments& arguments) {
  BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(arguments.source));
  BERTH_ASSIGN_OR_RETURN(const auto jobs, JobsFor(calbin->manifest(), arguments.inputs));
  BERTH_ASSIGN_OR_RETURN(const BareChips bare,
                         BareChips::Open(arguments.drivers, calbin->manifest().chips_size()));
  BERTH_ASSIGN_OR_RETURN(
      const std::vector<CommandError> errors,
      CompareWithReference(
          calbin, bare.chips, jobs,
          arguments.tolerance >= 0 ? std::optional(arguments.tolerance) : std::nullopt));
  Comparison comparison;
  Table table = {{"PROGRAM", "LAYER", "OP", "ERROR", "TOLERANCE"}};
  for (const CommandError& error : errors) {
    Fill(error, *comparison.add_commands());
    table.push_back({error.program, error.layer, error.op, absl::StrFormat("%.3g", error.error),
                     absl::StrCat(error.tolerance)});
  }
  std::string text = arguments.lists_all ? FormatTable(table) : "";
  const auto first = std::ranges::find_if(errors, &CommandError::diverges);
  comparison.set_agrees(first == errors.end());
  if (comparison.agrees()) {
    absl::StrAppend(&text, "All ", errors.size() - jobs.size(),
                    " commands agree with the reference kernels.\nThe largest error is in ",
                    Describe(std::ranges::max(errors, {}, &CommandError::error)), "\n");
    return Report(arguments.json, comparison, text);
  }
  Fill(*first, *comparison.mutable_first_divergence());
  absl::StrAppend(&text,
                  first->op.empty() ? "Each command is right alone, but not when they run together."
                                    : first->command,
                  "\n");
  BERTH_RETURN_IF_ERROR(Report(arguments.json, comparison, text));
  return absl::InternalError("the driver first diverges in " + Describe(*first));
}

}  // namespace

void AddCompareCommand(Commands& commands) {
  auto [command, arguments] = commands.Add(
      "compare", "Find the first layer in which a driver differs from the reference kernels",
      CompareCommand);
  command.Add("FILE", arguments.source, "A calbin").Required();
  command
      .AddRepeated("--driver", arguments.drivers,
                   "The driver to check, or one for each of the calbin's chips (default: sim)")
      .Label("SPEC");
  AddInputFlag(command, arguments.inputs);
  command
      .Add("--tolerance", arguments.tolerance,
           "The largest relative error of one command (default: by the type of its weights)")
      .BetweenReals(0, 1);
  command.AddSwitch("--all", arguments.lists_all, "List every command's error");
}

}  // namespace berth::cli
