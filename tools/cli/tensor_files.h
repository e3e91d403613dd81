// The flags --input and --output, which pair a model's ports with .npy files.

#ifndef BERTH_TOOLS_CLI_TENSOR_FILES_H_
#define BERTH_TOOLS_CLI_TENSOR_FILES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "calbin/host_tensor.h"
#include "proto/berth.pb.h"
#include "tools/cli/command_line.h"

namespace berth::cli {

// Each is PORT=FILE.npy.
using PortFiles = std::vector<std::string>;

Flag AddInputFlag(Command command, PortFiles& inputs);
Flag AddOutputFlag(Command command, PortFiles& outputs);

std::vector<std::string> PortNames(const PortFiles& files);

// Integers and booleans are read as i32, which the runtime converts to the port's own type.
absl::StatusOr<std::vector<HostTensor>> ReadInputs(const PortFiles& inputs);

// Writes the outputs that have a file, and prints what there is. JSON has the data of the others.
absl::Status ReportOutputs(bool json, v1::InferResponse response, const PortFiles& outputs);

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_TENSOR_FILES_H_
