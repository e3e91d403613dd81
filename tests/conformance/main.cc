// berth-conformance, which `berth conformance` runs: its flags, and its exit status.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"
#include "calbin/calbin.h"
#include "driver_shim/driver_spec.h"
#include "tests/conformance/report.h"
#include "tests/conformance/run_case.h"
#include "tests/conformance/selection.h"
#include "tools/cli/command_line.h"
#include "tools/cli/terminal.h"

namespace berth::conformance {
namespace {

struct Arguments {
  std::string command;  // As the user would type it.
  Subject subject;
  Selection selection;
  std::string junit;
  bool json = false;
  bool list = false;
  bool stops_at_failure = false;
};

std::string ShellWord(std::string_view word) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("_-./:=,+").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return std::string(word);
  return "'" + absl::StrReplaceAll(word, {{"'", R"('\'')"}}) + "'";
}

std::string RepeatCommand(const Arguments& arguments, const Case& one) {
  const Subject& subject = arguments.subject;
  std::string command = absl::StrCat(arguments.command, " --driver ", ShellWord(subject.driver));
  if (!subject.model.empty()) absl::StrAppend(&command, " --model ", ShellWord(subject.model));
  if (subject.chip != 0) absl::StrAppend(&command, " --chip ", subject.chip);
  if (subject.timeout != Subject().timeout)
    absl::StrAppend(&command, " --timeout ", subject.timeout.count());
  return Printable(absl::StrCat(command, " --filter ", ShellWord(one.full_name())));
}

// Asks in a process of its own, as a case does. Empty if the driver does not open.
std::string NameOfDriver(const Subject& subject) {
  std::string description;
  RunCase({"Abi", "Opens", "A1", [](Rig&) {}}, subject, description);
  return description.substr(0, description.find(' '));
}

// What is wrong with these is not the driver's fault.
absl::Status CheckInputs(const Arguments& arguments) {
  const Subject& subject = arguments.subject;
  BERTH_RETURN_IF_ERROR(DriverSpec::Parse(subject.driver).status());
  if (!arguments.junit.empty())
    BERTH_RETURN_IF_ERROR(ReplacementFile::Create(arguments.junit).status());
  if (subject.model.empty()) return absl::OkStatus();
  BERTH_ASSIGN_OR_RETURN(const auto calbin, Calbin::Open(subject.model));
  const std::string& wanted = calbin->manifest().native_driver();
  const std::string name = wanted.empty() || arguments.list ? "" : NameOfDriver(subject);
  if (!name.empty() && name != wanted) {
    return Invalid(Quoted(subject.model), " is for the driver ", Quoted(wanted), ", not ",
                   Quoted(name));
  }
  return calbin->VerifyContents();
}

absl::Status List(const std::vector<Case>& cases, bool json) {
  Listing listing;
  cli::Table table = {{"CASE", "PROFILE", "RULE"}};
  for (const Case& one : cases) {
    Listing::Entry& entry = *listing.add_cases();
    entry.set_name(one.full_name());
    entry.set_profile(one.profile());
    entry.set_rule(one.rule);
    table.push_back({entry.name(), entry.profile(), entry.rule()});
  }
  return cli::Report(json, listing, cli::FormatTable(table));
}

Report RunAll(const Arguments& arguments, const std::vector<Case>& cases, bool is_partial) {
  Report report;
  report.set_driver(Printable(arguments.subject.driver));
  for (const Case& one : cases) {
    Result& result = *report.add_cases() =
        RunCase(one, arguments.subject, *report.mutable_description());
    result.set_rule_text(RuleText(result.rule()));
    if (result.outcome() == Result::FAILED) result.set_repeat(RepeatCommand(arguments, one));
    if (!arguments.json) cli::Print(FormatResult(result));
    // It has never opened, so the other cases could only say the same.
    if (report.description().empty()) break;
    if (arguments.stops_at_failure && result.outcome() == Result::FAILED) break;
  }
  Conclude(report, is_partial);
  return report;
}

// Whether all is well.
absl::StatusOr<bool> Run(const Arguments& arguments) {
  BERTH_RETURN_IF_ERROR(CheckInputs(arguments));
  const std::vector<Case> all =
      Selection{arguments.selection.profile}.From(AllCases(arguments.subject));
  const std::vector<Case> cases = arguments.selection.From(all);
  if (cases.empty())
    return Invalid("no case matches ", Quoted(arguments.selection.filter), ". --list shows them.");
  if (arguments.list) return List(cases, arguments.json).ok();
  const bool is_partial = cases.size() < all.size();
  const Report report = RunAll(arguments, cases, is_partial);
  BERTH_RETURN_IF_ERROR(cli::Report(arguments.json, report, FormatSummary(report)));
  if (!arguments.junit.empty())
    BERTH_RETURN_IF_ERROR(WriteFile(arguments.junit, FormatJUnit(report)));
  return is_partial ? report.failed() == 0 : report.conforms();
}

int Main(int argc, char** argv) {
  Arguments arguments = {
      .command = argv[0] == std::string_view("berth conformance") ? argv[0] : ShellWord(argv[0])};
  Subject& subject = arguments.subject;
  int64_t seconds = subject.timeout.count();
  cli::CommandLine line(arguments.command, "Check a driver against the rules of the driver guide.");
  cli::Command command = line.program();
  command
      .Add("--driver", subject.driver,
           "A driver's name or path, with options: ./libmine.so:isolate=true")
      .Label("SPEC")
      .Required();
  command.Add("--model", subject.model, "A calbin to make jobs of, for a driver of native programs")
      .Label("FILE");
  command.Add("--profile", arguments.selection.profile, "Run this profile alone")
      .OneOf({"core", "ops"});
  command
      .Add("--filter", arguments.selection.filter,
           "Cases, suites or rules: 'Ops.matmul*:Reset:Q3', or '*-Faults'")
      .Label("PATTERN");
  command.Add("--chip", subject.chip, "The chip for the cases that need one").ShowDefault();
  command.Add("--timeout", seconds, "For each case; a job gets half of it")
      .Between(1, 86400)
      .Label("SECONDS")
      .ShowDefault();
  command.Add("--junit", arguments.junit, "Write a JUnit report too").Label("FILE");
  command.AddSwitch("--json", arguments.json, "Print one JSON object");
  command.AddSwitch("--fail-fast", arguments.stops_at_failure, "Stop at the first case that fails");
  command.AddSwitch("--list", arguments.list, "List the cases, and run none");
  const absl::StatusOr<bool> has_work = line.Parse(argc, argv);
  if (!has_work.ok()) {
    cli::ReportFailure(std::count(argv, argv + argc, std::string_view("--json")) > 0,
                       has_work.status());
    return 2;
  }
  if (!*has_work) return 0;
  subject.timeout = std::chrono::seconds(seconds);
  const absl::StatusOr<bool> is_well = Run(arguments);
  if (!is_well.ok()) cli::ReportFailure(arguments.json, is_well.status());
  return is_well.value_or(false) ? 0 : 1;
}

}  // namespace
}  // namespace berth::conformance

int main(int argc, char** argv) { return berth::conformance::Main(argc, argv); }
