// The server's answers, as people read them.

#ifndef BERTH_TOOLS_CLI_TABLES_H_
#define BERTH_TOOLS_CLI_TABLES_H_

#include <string>

#include "proto/berth.pb.h"
#include "tools/cli/terminal.h"

namespace berth::cli {

// The tables, each with the reasons and advice that are too long for a column.
std::string FormatModels(const v1::ListModelsResponse& models);
std::string FormatHealth(const v1::Health& health);
std::string FormatDevices(const v1::ListDevicesResponse& devices);
std::string FormatVirtualDevices(const v1::ListVirtualDevicesResponse& devices);

// Whole lines, if any: why it is not ready, and how its experts or its helper fare.
std::string NotesOn(const v1::Model& model);

// One line.
std::string FormatEvent(const v1::Event& event);

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_TABLES_H_
