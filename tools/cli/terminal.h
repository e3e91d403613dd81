// Printing for people and for scripts.

#ifndef BERTH_TOOLS_CLI_TERMINAL_H_
#define BERTH_TOOLS_CLI_TERMINAL_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "compiler/source/progress.h"
#include "google/protobuf/message.h"

namespace berth::cli {

// The first row is the heading.
using Table = std::vector<std::vector<std::string>>;

// Aligned, with every cell made printable and an empty one shown as "-".
std::string FormatTable(const Table& table);

// One line, with snake_case keys and zero values present.
std::string ToJson(const google::protobuf::Message& message);

// Writes to standard output at once.
void Print(std::string_view text);

// Prints `message` as JSON, or else `text`. Returns OK, for a command to end with.
absl::Status Report(bool json, const google::protobuf::Message& message, std::string_view text);

// On standard error, and with --json also as the output if there has been none.
void ReportFailure(bool json, const absl::Status& status);

// A bar on standard error if that is a terminal, and else one line for each download.
Progress NewProgressBar();

// Writes a line to standard error.
void PrintWarning(std::string_view message);

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_TERMINAL_H_
