// Keeps the end of docs/flags.md equal to the commands' declarations. As a test it compares them,
// and `tools/bazel run //tools/cli:flag_docs_test` rewrites the page.

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/generated_page.h"
#include "tools/cli/commands.h"

namespace berth::cli {
namespace {

std::string Usage(const Grammar::Flag& flag) {
  std::string usage = flag.short_name.empty() ? flag.name : flag.short_name + ", " + flag.name;
  if (!flag.is_positional && !flag.label.empty()) absl::StrAppend(&usage, " ", flag.label);
  return usage;
}

std::string Meaning(const Grammar::Flag& flag) {
  std::string text = flag.help + ".";
  if (!flag.choices.empty())
    absl::StrAppend(&text, " One of `", absl::StrJoin(flag.choices, "`, `"), "`.");
  if (!flag.range.empty()) absl::StrAppend(&text, " Range: ", flag.range, ".");
  if (!flag.default_value.empty()) absl::StrAppend(&text, " Default: ", flag.default_value, ".");
  if (!flag.variable.empty())
    absl::StrAppend(&text, " `$", flag.variable, "` may stand in for it.");
  if (flag.is_required) text += " Required.";
  if (flag.is_repeated) text += " May be repeated.";
  return text;
}

std::string Reference(const Grammar& command, const std::string& path) {
  std::string rows;
  for (const Grammar::Flag& flag : command.flags) {
    if (flag.name == "--help") continue;
    absl::StrAppend(&rows, "| `", Usage(flag), "` | ", Meaning(flag), " |\n");
  }
  std::string text =
      absl::StrCat("\n## ", path, "\n\n", command.help, command.help.ends_with('.') ? "\n" : ".\n");
  if (!rows.empty()) absl::StrAppend(&text, "\n| Argument | Meaning |\n|---|---|\n", rows);
  for (const Grammar& next : command.commands) text += Reference(next, path + " " + next.name);
  return text;
}

}  // namespace
}  // namespace berth::cli

int main() {
  const berth::GeneratedPage page = {"docs/flags.md", "tools/cli", "//tools/cli:flag_docs_test"};
  return page.Synchronize(berth::cli::Reference(berth::cli::Commands().line().Describe(), "berth"));
}
