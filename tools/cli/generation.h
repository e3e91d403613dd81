// What `run` and `generate` share.

#ifndef BERTH_TOOLS_CLI_GENERATION_H_
#define BERTH_TOOLS_CLI_GENERATION_H_

#include "absl/status/status.h"
#include "proto/berth.pb.h"
#include "tools/cli/commands.h"

namespace berth::cli {

v1::Urgency ToUrgency(const RequestArguments& arguments);
v1::GenerateRequest ToRequest(const RequestArguments& arguments);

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
