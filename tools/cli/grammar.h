// A description of a command and its flags, from which the completion scripts and the flag
// reference are written.

#ifndef BERTH_TOOLS_CLI_GRAMMAR_H_
#define BERTH_TOOLS_CLI_GRAMMAR_H_

#include <string>
#include <vector>

namespace berth::cli {

struct Grammar {
  struct Flag {
    std::string name;        // Such as --output, or FILE for a positional argument.
    std::string short_name;  // Such as -o, if it has one.
    std::string help;
    std::string label;                 // What stands for its value. Empty if it takes none.
    std::vector<std::string> choices;  // All that the value may be, if that is a short list.
    std::string range;                 // Such as "1 to 64", if the value is a bounded number.
    std::string default_value;
    std::string variable;  // The environment variable that stands in for it, if any.
    bool is_required = false;
    bool is_repeated = false;
    bool is_positional = false;
  };

  std::string name;
  std::string help;
  std::vector<Flag> flags;  // They also apply to its commands.
  std::vector<Grammar> commands;
};

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_GRAMMAR_H_
