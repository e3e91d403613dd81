#ifndef BERTH_TOOLS_CLI_YAML_MESSAGE_H_
#define BERTH_TOOLS_CLI_YAML_MESSAGE_H_

#include <filesystem>

#include "absl/status/status.h"
#include "google/protobuf/message.h"

namespace berth::cli {

// Fills a message from a YAML or JSON file whose keys are the names of its fields. A field of 64
// bits is a size, and may have a unit. An error names the line.
absl::Status ReadYaml(const std::filesystem::path& path, google::protobuf::Message& message);

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_YAML_MESSAGE_H_
