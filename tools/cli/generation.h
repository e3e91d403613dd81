// What `run` and `generate` share.

#ifndef BERTH_TOOLS_CLI_GENERATION_H_
#define BERTH_TOOLS_CLI_GENERATION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/berth.pb.h"
#include "tools/cli/command_line.h"

namespace berth::cli {

struct RequestArguments {
  std::optional<std::string> prompt;
  std::string prompt_file;
  std::vector<int32_t> tokens;
  bool chat = false;
  std::optional<std::string> system;
  uint32_t max_tokens = 0;
  double temperature = 0;
  int32_t top_k = 0;
  double top_p = 1;
  std::optional<uint64_t> seed;
  std::vector<std::string> stop;
  bool ignore_eos = false;
};

// Returns the group of flags of which exactly one gives the input.
Command AddRequestFlags(Command command, RequestArguments& request);

// Fails if the prompt's file cannot be read.
absl::StatusOr<v1::GenerateRequest> ToRequest(RequestArguments arguments);

// Shows text as it arrives, or collects the whole answer for --json.
class GenerationPrinter {
 public:
  explicit GenerationPrinter(bool json) : json_(json) {}

  void Add(const v1::GenerateResponse& part);
  // Returns `status`, unless printing fails.
  absl::Status Finish(const absl::Status& status);

 private:
  bool json_;
  v1::GenerateResponse whole_;
};

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_GENERATION_H_
