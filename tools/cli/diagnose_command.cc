// diagnose: tests a chip, and gives a verdict and an action.

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/utf8.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"

namespace berth::cli {
namespace {

struct DiagnoseArguments : CommonArguments {
  std::string chip;
  std::string level = "quick";
};

absl::Status DiagnoseCommand(const DiagnoseArguments& arguments) {
  v1::DiagnoseRequest request;
  request.set_chip(arguments.chip);
  if (arguments.level == "long") request.set_level(v1::Diagnosis::LONG);
  BERTH_ASSIGN_OR_RETURN(const v1::Diagnosis diagnosis,
                         Client(arguments.endpoint).Diagnose(request));
  Table table = {{"CHECK", "RESULT", "SECONDS", "DETAIL"}};
  for (const v1::Diagnosis::Check& check : diagnosis.checks()) {
    table.push_back(
        {check.name(), check.result(), absl::StrFormat("%.2f", check.seconds()), check.detail()});
  }
  const std::string verdict =
      absl::StrCat(diagnosis.chip(), ": ", v1::Diagnosis::Verdict_Name(diagnosis.verdict()),
                   diagnosis.failing_part().empty() ? "" : ", in ", diagnosis.failing_part(), ".",
                   diagnosis.action().empty() ? "" : " ", diagnosis.action());
  const bool has_passed = diagnosis.verdict() == v1::Diagnosis::PASSED;
  BERTH_RETURN_IF_ERROR(
      Report(arguments.json, diagnosis,
             FormatTable(table) + "\n" + (has_passed ? Printable(verdict) + "\n" : "")));
  return has_passed ? absl::OkStatus() : absl::FailedPreconditionError(verdict);
}

}  // namespace

void AddDiagnoseCommand(Commands& commands) {
  auto [command, arguments] =
      commands.Add("diagnose", "Test a chip's memory, ops, links and speed; fails unless it passes",
                   DiagnoseCommand);
  command.Add("CHIP", arguments.chip, "The chip").Required().Utf8();
  command.Add("--level", arguments.level, "The long level needs a chip with no model")
      .OneOf({"quick", "long"})
      .ShowDefault();
}

}  // namespace berth::cli
