#include "simulator/options.h"

#include <span>

#include "abi/op_table.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/byte_size.h"
#include "base/host.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth::sim {
namespace {

constexpr uint32_t kMaxThreads = 1024;
constexpr uint32_t kPacedResetMs = 20;

absl::Status ReadCount(std::string_view text, uint32_t lowest, uint32_t highest, uint32_t& count) {
  if (absl::SimpleAtoi(text, &count) && count >= lowest && count <= highest)
    return absl::OkStatus();
  return Invalid("expected a whole number from ", lowest, " to ", highest);
}

absl::Status ReadChoice(std::string_view text, std::string_view no, std::string_view yes,
                        bool& choice) {
  choice = text == yes;
  return choice || text == no ? absl::OkStatus() : Invalid("expected ", no, " or ", yes);
}

absl::Status ReadOp(std::string_view name, uint32_t& op) {
  for (op = 1; berth_find_op(op) != nullptr; ++op) {
    if (berth_find_op(op)->name == name) return absl::OkStatus();
  }
  return Invalid("expected the name of an op, such as store_kv");
}

absl::Status ReadOps(std::string_view names, std::set<uint32_t>& ops) {
  for (const std::string_view name : absl::StrSplit(names, '+')) {
    uint32_t op = 0;
    BERTH_RETURN_IF_ERROR(Annotate(ReadOp(name, op), Quoted(name)));
    ops.insert(op);
  }
  return absl::OkStatus();
}

absl::Status Read(std::string_view key, std::string_view value, Options& options) {
  if (key == "boards") return ReadCount(value, 1, 64, options.boards);
  if (key == "chips") return ReadCount(value, 1, 64, options.chips_per_board);
  if (key == "threads") return ReadCount(value, 1, kMaxThreads, options.threads);
  if (key == "reset") return ReadChoice(value, "chip", "board", options.resets_whole_board);
  if (key == "links") return ReadChoice(value, "board", "all", options.links_boards);
  if (key == "fault_period") return ReadCount(value, 0, UINT32_MAX, options.fault_period);
  if (key == "fault_seed") return ReadCount(value, 0, UINT32_MAX, options.fault_seed);
  if (key == "pace") return ReadCount(value, 0, 1'000'000, options.pace);
  if (key == "reset_ms") return ReadCount(value, 0, 3'600'000, options.reset_ms.emplace());
  if (key == "lacks") return ReadOps(value, options.lacking_ops);
  if (key == "skew") return ReadOp(value, options.skewed_op);
  if (key == "skew_percent") return ReadCount(value, 1, 1000, options.skew_percent);
  if (key == "profile") {
    BERTH_ASSIGN_OR_RETURN(options.profile, Profile::Read(value));
    return absl::OkStatus();
  }
  if (key == "memory") {
    BERTH_ASSIGN_OR_RETURN(options.memory_bytes, ParseBytes(value));
    return options.memory_bytes > 0 ? absl::OkStatus() : Invalid("a chip needs some memory");
  }
  if (key == "stuck_bit") {
    BERTH_ASSIGN_OR_RETURN(options.stuck_address, ParseBytes(value));
    return absl::OkStatus();
  }
  if (key == "serial") {
    options.serial = value;
    return value.size() <= 48 ? absl::OkStatus() : Invalid("the limit is 48 bytes");
  }
  return Invalid(
      "the simulator's options are boards, chips, memory, reset, links, threads, serial, "
      "profile, pace, reset_ms, lacks, skew, skew_percent, stuck_bit, fault_period and fault_seed");
}

}  // namespace

absl::StatusOr<Options> Options::Parse(const berth_open_args& args) {
  Options options = {.threads = std::min(args.host_threads, kMaxThreads)};
  for (const berth_option& option : std::span(args.options, args.option_count)) {
    BERTH_RETURN_IF_ERROR(Annotate(Read(option.key, option.value, options),
                                   Quoted(absl::StrCat(option.key, "=", option.value))));
  }
  if (!options.reset_ms) options.reset_ms = options.pace > 0 ? kPacedResetMs : 0;
  if (options.threads == 0) options.threads = UsableCores();
  if (options.memory_bytes == 0) {
    // Full chips still leave the host an eighth of its memory.
    options.memory_bytes = UsableMemoryBytes() / 8 * 7 / options.chip_count() / kMiB * kMiB;
  }
  return options;
}

}  // namespace berth::sim
