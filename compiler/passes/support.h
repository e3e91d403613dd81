// Asks the driver of `compile --target` whether it can run a node.

#ifndef BERTH_COMPILER_PASSES_SUPPORT_H_
#define BERTH_COMPILER_PASSES_SUPPORT_H_

#include "absl/status/statusor.h"
#include "base/status.h"
#include "compiler/graph/commands.h"
#include "compiler/options.h"

namespace berth {

// kUnimplemented if the driver lacks one of the node's commands. Any other error means that it
// could not answer.
inline absl::Status CheckSupport(const DriverTarget& driver, const Graph& graph, const Node& node) {
  for (const NodeCommand& bound : CommandsOf(graph, node))
    BERTH_RETURN_IF_ERROR(driver.check_support(bound.command));
  return absl::OkStatus();
}

}  // namespace berth

#endif  // BERTH_COMPILER_PASSES_SUPPORT_H_
