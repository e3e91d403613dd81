// Helpers for C++ on either side of the C ABI.

#ifndef BERTH_DRIVER_SHIM_ABI_H_
#define BERTH_DRIVER_SHIM_ABI_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "abi/berth_driver.h"
#include "absl/status/statusor.h"
#include "kernels/command.h"
#include "kernels/regions.h"

namespace berth {

// Each ABI status has an absl code of its own, so neither direction loses anything.
absl::Status FromAbi(berth_status status, std::string_view message);
berth_status ToAbi(const absl::Status& status);
berth_status ToAbi(const absl::Status& status, berth_error* error);

// `value` with its struct_size set.
template <typename T>
T Sized(T value = {}) {
  value.struct_size = sizeof(T);
  return value;
}

// Fills as much of the other side's struct as both sides know.
template <typename T>
void CopyOut(T value, T* out) {
  value.struct_size = out->struct_size;
  std::memcpy(out, &value, std::min(sizeof(T), out->struct_size));
}

// The other side's struct, with zeros for the members that it lacks.
template <typename T>
T CopyIn(const T& theirs) {
  T value = {};
  std::memcpy(&value, &theirs, std::min(sizeof(T), theirs.struct_size));
  return Sized(value);
}

// Cuts text short if it must. The array always ends in a NUL.
void SetText(std::span<char> array, std::string_view text);
// Safe to show, whatever the other side wrote.
std::string GetText(std::span<const char> array);

// A command as a driver gets it. Pointers into it last as long as it does.
class SentCommand {
 public:
  explicit SentCommand(const Command& command);
  SentCommand(const SentCommand&) = delete;
  SentCommand& operator=(const SentCommand&) = delete;

  const berth_command* get() const { return &view_; }
  // What get() points into.
  Command& contents() { return abridged_; }

 private:
  Command abridged_;
  std::vector<berth_list> lists_;
  berth_command view_;
};

// What a driver has been sent, with its defaults filled in. CheckCommand() judges the result.
Command FromAbi(const berth_command& command);

// For a driver's supports_command(): kUnimplemented unless this build knows all that the command
// holds, and finds it well formed. The operands' locations do not count.
absl::Status CheckKnown(Command command);

// A berth_program_desc that owns what it points to.
struct ProgramImage {
  static ProgramImage From(const berth_program_desc& desc);

  // Calls `function` with a desc that is valid during the call.
  template <typename Function>
  auto WithDesc(const Function& function) const {
    std::deque<SentCommand> views;
    std::vector<const berth_command*> pointers;
    for (const Command& command : commands) pointers.push_back(views.emplace_back(command).get());
    return function(Sized<berth_program_desc>({.name = name.c_str(),
                                               .commands = pointers.data(),
                                               .command_count = static_cast<uint32_t>(views.size()),
                                               .native_binary = native_binary.data(),
                                               .native_binary_size = native_binary.size(),
                                               .workspace_bytes = regions.workspace,
                                               .input_bytes = regions.input,
                                               .output_bytes = regions.output}));
  }

  std::string name;
  std::vector<Command> commands;
  std::string native_binary;
  RegionSizes regions;
};

// A berth_plan_part that owns what it points to.
struct PlanPart {
  static PlanPart From(const berth_plan_part& part);
  berth_plan_part View() const;
  // It refers to this part.
  PageCounts page_counts() const { return {kv_page_count, kv_page_counts}; }

  berth_program* program = nullptr;
  std::vector<berth_span> parameters;
  std::vector<berth_span> kv;
  uint32_t kv_page_count = 0;
  berth_span workspace = {};
  berth_span input = {};
  berth_span output = {};
  std::vector<berth_transfer> uploads;
  std::vector<berth_transfer> downloads;
  std::vector<uint32_t> kv_page_counts;  // Empty, or one for each KV id.
};

berth_status CreatePlan(const berth_driver_api& api, berth_driver* driver,
                        std::span<const PlanPart> parts, berth_plan** plan, berth_error* error);

// Fails with BERTH_UNSUPPORTED if the driver lacks the extension.
berth_status InjectFault(const berth_driver_api& api, berth_driver* driver, uint32_t chip,
                         const std::string& kind, uint32_t after_jobs, berth_error* error);

// Likewise.
berth_status SetTiming(const berth_driver_api& api, berth_driver* driver, berth_plan* plan,
                       bool is_on, berth_error* error);
berth_status GetCommandTimes(const berth_driver_api& api, berth_driver* driver, berth_plan* plan,
                             uint32_t part, std::span<uint64_t> nanoseconds, berth_error* error);

// The worker proxy always has supports_command(). It offers this extension, which has no calls, if
// its plugin does not.
inline constexpr const char* kOriginalOpsExtension = "berth.original-ops";

// Null if the driver has no such extension.
const void* FindExtension(const berth_driver_api& api, berth_driver* driver, const char* name);

// All that an open driver says of itself and that cannot change.
struct Inventory {
  // Checks that the answers are consistent.
  static absl::StatusOr<Inventory> Take(const berth_driver_api& api, berth_driver* driver);

  // What supports() said. It is asked only about the ops of the first release.
  bool Supports(uint32_t chip, uint32_t op, uint32_t type) const;

  berth_driver_info info = {};
  std::vector<berth_device_info> devices;
  std::vector<berth_chip_info> chips;
  std::vector<std::array<uint32_t, 3>> kernels;  // Chip, op and type, sorted.
  bool judges_commands = false;                  // Whether the plugin has supports_command().
};

// Asks the driver that gave `inventory` whether the chip runs a command of a known op. One without
// supports_command() is not called. kUnimplemented means no, and its message, which may be empty,
// is the reason. Any other error means that the driver could not answer.
absl::Status AskSupport(const berth_driver_api& api, berth_driver* driver,
                        const Inventory& inventory, uint32_t chip, const Command& command);

}  // namespace berth

#endif  // BERTH_DRIVER_SHIM_ABI_H_
