// What the commands that run until they are stopped share.

#ifndef BERTH_TOOLS_CLI_DAEMON_H_
#define BERTH_TOOLS_CLI_DAEMON_H_

#include <chrono>

namespace berth::cli {

enum class Signal { kNone, kReload, kStop };

// The first SIGTERM or SIGINT is kStop, and a second one of the same kind ends the process.
// SIGHUP is kReload, and never ends it: log rotation and a closing terminal send that too.
void CatchSignals();
// kStop stays.
Signal AwaitSignal(std::chrono::milliseconds patience);

// To the hard limit, or about a million. The usual soft limit of 1,024 is below Berth's own limits
// on connections, and each model takes a few descriptors too.
void RaiseDescriptorLimit();

// Tells systemd, if that is waiting to hear.
void NotifyReady();

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_DAEMON_H_
