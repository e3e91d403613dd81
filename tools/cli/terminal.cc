#include "tools/cli/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "base/byte_size.h"
#include "base/utf8.h"
#include "google/protobuf/util/json_util.h"
#include "tools/cli/output.pb.h"

namespace berth::cli {
namespace {

bool has_printed = false;
bool bar_is_open = false;

size_t Width(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

std::string FormatTable(const Table& table) {
  Table cells = table;
  std::vector<size_t> widths;
  for (std::vector<std::string>& row : cells) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = row[i].empty() ? "-" : Printable(row[i]);
      widths[i] = std::max(widths[i], Width(row[i]));
    }
  }
  std::string text;
  for (const std::vector<std::string>& row : cells) {
    for (size_t i = 0; i < row.size(); ++i) {
      text +=
          row[i] + (i + 1 < row.size() ? std::string(widths[i] + 2 - Width(row[i]), ' ') : "\n");
    }
  }
  return text;
}

std::string ToJson(const google::protobuf::Message& message) {
  std::string json;
  CHECK_OK(
      google::protobuf::util::MessageToJsonString(message, &json,
                                                  {.always_print_fields_with_no_presence = true,
                                                   .preserve_proto_field_names = true,
                                                   .unquote_int64_if_possible = true}));
  return json + "\n";
}

void Print(std::string_view text) {
  has_printed = true;
  std::cout << text << std::flush;
}

absl::Status Report(bool json, const google::protobuf::Message& message, std::string_view text) {
  Print(json ? ToJson(message) : text);
  return std::cout ? absl::OkStatus() : absl::DataLossError("cannot write to standard output");
}

void ReportFailure(bool json, const absl::Status& status) {
  const std::string message = PrintableLines(status.message());
  std::cerr << (bar_is_open ? "\n" : "") << "berth: " << message << "\n";
  if (!json || has_printed) return;
  Failure failure;
  failure.set_code(absl::StatusCodeToString(status.code()));
  failure.set_error(message);
  Print(ToJson(failure));
}

void PrintWarning(std::string_view message) {
  std::cerr << (std::exchange(bar_is_open, false) ? "\n" : "") << "berth: warning: " << message
            << "\n";
}

Progress NewProgressBar() {
  using Clock = std::chrono::steady_clock;
  return [terminal = isatty(STDERR_FILENO) != 0, shown = Clock::time_point()](
             std::string_view task, uint64_t done, uint64_t total) mutable {
    constexpr uint64_t kCells = 30;
    const bool finished = done == total;
    if (total < kMiB) return;
    if (!terminal) {
      if (finished) std::cerr << Printable(task) << ": " << FormatBytes(total) << "\n";
      return;
    }
    if (!finished && Clock::now() - shown < std::chrono::milliseconds(100)) return;
    shown = Clock::now();
    bar_is_open = !finished;
    std::cerr << absl::StrFormat("\r%-30.30s [%-*s] %3d%% of %s\x1b[K%s", Printable(task), kCells,
                                 std::string(kCells * done / total, '#'), 100 * done / total,
                                 FormatBytes(total), finished ? "\n" : "");
  };
}

}  // namespace berth::cli
