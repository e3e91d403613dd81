// The flags of every command that sends a request to a model on a server.

#ifndef BERTH_TOOLS_CLI_REQUEST_FLAGS_H_
#define BERTH_TOOLS_CLI_REQUEST_FLAGS_H_

#include <chrono>
#include <string>

#include "proto/berth.pb.h"
#include "tools/cli/commands.h"

namespace berth::cli {

struct ModelArguments : CommonArguments {
  std::string name;
};

struct UrgencyArguments {
  std::string priority = "normal";
  std::chrono::milliseconds timeout{};
};

inline void AddName(Command command, ModelArguments& arguments) {
  command.Add("NAME", arguments.name, "The model's name").Required().Utf8();
}

inline void AddTruncateFlag(Command command, bool& truncate) {
  command.AddSwitch("--truncate", truncate, "Cut a text that is too long, and do not refuse it");
}

inline void AddUrgencyFlags(Command command, UrgencyArguments& urgency) {
  command.Add("--priority", urgency.priority, "Among the model's requests")
      .OneOf({"high", "normal", "low"})
      .ShowDefault();
  command
      .AddSeconds("--timeout", urgency.timeout, 0.001,
                  "Fail if the request is unfinished after this long")
      .ShowDefault("none");
}

inline v1::Urgency ToUrgency(const UrgencyArguments& arguments) {
  v1::Urgency urgency;
  if (arguments.priority == "high") urgency.set_priority(v1::Urgency::HIGH);
  if (arguments.priority == "low") urgency.set_priority(v1::Urgency::LOW);
  urgency.set_timeout_seconds(std::chrono::duration<double>(arguments.timeout).count());
  return urgency;
}

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_REQUEST_FLAGS_H_
