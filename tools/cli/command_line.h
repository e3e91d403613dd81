// Declares and parses commands and flags. It wraps CLI11, which takes 10 s to compile, so that
// every command can declare its own flags without including it.
//
// A CommandLine owns all that is declared. Command and Flag are handles that are valid while it
// lives, and each variable that is bound to a flag must outlive Parse(). A mistake in a
// declaration, such as a repeated name, throws. Not thread-safe.

#ifndef BERTH_TOOLS_CLI_COMMAND_LINE_H_
#define BERTH_TOOLS_CLI_COMMAND_LINE_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/cli/grammar.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace berth::cli {

// A flag or a positional argument. Each call adds a rule, and returns the same handle.
class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}

  Flag Required();
  Flag Needs(Flag other);
  Flag Excludes(Flag other);
  // Takes the value from this environment variable when the flag is absent.
  Flag OrVariable(const std::string& name);

  // What stands for the value in the help, such as FILE.
  Flag Label(const std::string& label);
  // Shows the variable's present value as the default, or else `text`.
  Flag ShowDefault();
  Flag ShowDefault(const std::string& text);

  // These refuse a wrong value. A range includes its ends.
  Flag OneOf(const std::vector<std::string>& choices);
  Flag Between(int64_t least, int64_t most);
  Flag BetweenReals(double least, double most);
  Flag NotEmpty();
  Flag Utf8();        // As all text in a message of the API must be.
  Flag NamedValue();  // NAME=VALUE.

 private:
  friend class Command;
  Flag Check(const std::string& problem, bool (*holds)(const std::string&));

  CLI::Option* option_;
};

// A command, to which flags and further commands are added. A flag's name is "--name" or
// "-n,--name". A name without dashes is a positional argument.
class Command {
 public:
  explicit Command(CLI::App* app) : app_(app) {}

  // One of the commands so added must follow this one. The help lists it under `heading`.
  Command AddCommand(const std::string& name, const std::string& help, const std::string& heading);
  // Parse() calls `chosen` if the command line names this command and is right.
  void WhenChosen(std::function<void()> chosen);
  // Exactly one of the flags that are added to the result must be given.
  Command AddAlternatives(const std::string& heading);
  void SetFooter(const std::string& text);
  void SetVersion(const std::string& text);

  // T is a string, a path, an integer, a double, or an optional string or unsigned integer.
  template <typename T>
  Flag Add(const std::string& name, T& value, const std::string& help);
  // Takes no value.
  Flag AddSwitch(const std::string& name, bool& is_on, const std::string& help);
  // Is given once for each value. Those replace the vector's contents.
  Flag AddRepeated(const std::string& name, std::vector<std::string>& values,
                   const std::string& help);
  // Takes strings, int32_t or uint32_t with commas between them.
  template <typename T>
  Flag AddList(const std::string& name, std::vector<T>& values, const std::string& help);
  // Takes from `least` seconds to a week, and shows its default.
  Flag AddSeconds(const std::string& name, std::chrono::milliseconds& duration, double least,
                  const std::string& help);
  // Takes a size above zero, such as 512MiB.
  Flag AddSize(const std::string& name, uint64_t& bytes, const std::string& help);
  Flag AddSizeOrZero(const std::string& name, uint64_t& bytes, const std::string& help);
  // Takes a text, and passes it to `store` once it has passed the flag's checks.
  Flag AddFunction(const std::string& name, std::function<void(const std::string&)> store,
                   const std::string& help);
  // Is given once for each NAME=VALUE. `store` takes the two sides, and returns false to refuse
  // them with `problem`.
  Flag AddPairs(const std::string& name,
                std::function<bool(const std::string&, std::string_view)> store,
                const std::string& problem, const std::string& help);

 private:
  CLI::App* app_;
};

class CommandLine {
 public:
  // The program's own flags may also follow any of its commands.
  CommandLine(const std::string& program, const std::string& help);
  ~CommandLine();

  Command program() { return Command(app_.get()); }
  Grammar Describe() const;

  // Sets the flags' variables, from words that start with the program's name. Returns false if it
  // has answered --help or --version, so that nothing is left to do. Fails for wrong usage.
  absl::StatusOr<bool> Parse(int argc, const char* const* argv);

 private:
  std::unique_ptr<CLI::App> app_;
};

}  // namespace berth::cli

#endif  // BERTH_TOOLS_CLI_COMMAND_LINE_H_
