#include "tools/cli/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth::cli {
namespace {

using Values = std::vector<std::string>;

// Gives `store` the values as they were typed. CLI11's own conversions would take "" for an absent
// value or for zero, and "{}" for an empty list.
CLI::Option* AddVerbatim(CLI::App& app, const std::string& name, const std::string& help,
                         std::function<bool(const Values&)> store) {
  const auto added = std::make_shared<CLI::Option*>();
  const CLI::callback_t callback = [added, store = std::move(store)](const Values&) {
    return store((*added)->results());
  };
  return *added = app.add_option(name, callback, help)->type_name("TEXT");
}

template <typename T>
bool Convert(const std::string& text, T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return CLI::detail::lexical_cast(text, value);
  } else {
    value = text;
    return true;
  }
}

template <std::integral T>
bool Convert(const std::string& text, std::optional<T>& value) {
  return text.empty() || Convert(text, value.emplace());
}

// Whether `word` names a flag that takes a value, in `command` or in one above it.
bool TakesValue(const CLI::App* command, const std::string& word) {
  for (; command != nullptr && word.starts_with('-'); command = command->get_parent()) {
    if (const CLI::Option* option = command->get_option_no_throw(word))
      return option->get_items_expected_max() > 0;
  }
  return false;
}

// Turns `--flag=` into `--flag` and an empty word. CLI11 would take the next word for its value.
Values SeparateEmptyValues(const CLI::App* command, const Values& words) {
  Values result;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == "--") {
      result.insert(result.end(), word, words.end());
      break;
    }
    if (word->ends_with('=') && TakesValue(command, word->substr(0, word->size() - 1))) {
      result.insert(result.end(), {word->substr(0, word->size() - 1), ""});
      continue;
    }
    result.push_back(*word);
    if (TakesValue(command, *word) && word + 1 != words.end()) {
      result.push_back(*++word);
    } else if (const CLI::App* inner = command->get_subcommand_no_throw(*word)) {
      command = inner;
    }
  }
  return result;
}

Grammar::Flag DescribeFlag(const CLI::Option& option) {
  Grammar::Flag flag = {
      .name = option.get_name(),
      .short_name = option.get_snames().empty() ? "" : "-" + option.get_snames()[0],
      .help = option.get_description(),
      .default_value = option.get_default_str(),
      .variable = option.get_envname(),
      .is_required = option.get_required(),
      .is_positional = option.get_positional()};
  if (option.get_items_expected_max() == 0) return flag;
  flag.is_repeated = option.get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll &&
                     option.get_delimiter() == '\0';
  // The type's name ends with the description of a check: "TEXT:{a,b}" or "N:[1 to 64]".
  const Values parts = absl::StrSplit(option.get_type_name(), absl::ByAnyChar("{}[]"));
  flag.label = parts[0];
  if (parts.size() == 1) return flag;
  flag.label.pop_back();
  if (option.get_type_name().ends_with('}')) {
    flag.choices = absl::StrSplit(parts[1], ',');
  } else {
    flag.range = parts[1];
  }
  return flag;
}

Grammar DescribeCommand(const CLI::App& app) {
  Grammar grammar = {app.get_name(), app.get_description()};
  // CLI11 lists the flags of the commands above this one too.
  std::vector<const CLI::Option*> inherited;
  if (app.get_parent() != nullptr) inherited = app.get_parent()->get_options();
  for (const CLI::Option* option : app.get_options()) {
    if (std::ranges::count(inherited, option) == 0) grammar.flags.push_back(DescribeFlag(*option));
  }
  for (const CLI::App* inner : app.get_subcommands({})) {
    Grammar next = DescribeCommand(*inner);
    if (!next.name.empty()) {
      grammar.commands.push_back(std::move(next));
      continue;
    }
    // It is a group of alternatives.
    for (Grammar::Flag& flag : next.flags) {
      if (std::ranges::count(grammar.flags, flag.name, &Grammar::Flag::name) == 0)
        grammar.flags.push_back(std::move(flag));
    }
  }
  return grammar;
}

}  // namespace

Flag Flag::Required() { return Flag(option_->required()); }
Flag Flag::Needs(Flag other) { return Flag(option_->needs(other.option_)); }
Flag Flag::Excludes(Flag other) { return Flag(option_->excludes(other.option_)); }
Flag Flag::OrVariable(const std::string& name) { return Flag(option_->envname(name)); }
Flag Flag::Label(const std::string& label) { return Flag(option_->type_name(label)); }
Flag Flag::ShowDefault() { return Flag(option_->capture_default_str()); }
Flag Flag::ShowDefault(const std::string& text) { return Flag(option_->default_str(text)); }
Flag Flag::OneOf(const Values& choices) { return Flag(option_->check(CLI::IsMember(choices))); }

Flag Flag::Between(int64_t least, int64_t most) {
  // An upper end that is only the type's would be noise.
  const std::string range = most < INT32_MAX ? absl::StrCat("[", least, " to ", most, "]")
                                             : absl::StrCat("[", least, " or more]");
  return Flag(option_->check(CLI::Range(least, most).description(range)));
}

Flag Flag::BetweenReals(double least, double most) {
  return Flag(option_->check(CLI::Range(least, most).description("")));
}

Flag Flag::NotEmpty() {
  return Check("it is empty", [](const std::string& value) { return !value.empty(); });
}

Flag Flag::Utf8() {
  return Check("it is not valid UTF-8",
               [](const std::string& value) { return IsValidUtf8(value); });
}

Flag Flag::NamedValue() {
  return Check("expected a name, then =, then a path", [](const std::string& value) {
    const size_t equals = value.find('=');
    return equals > 0 && equals != std::string::npos && equals + 1 < value.size() &&
           IsValidUtf8(value.substr(0, equals));
  });
}

Flag Flag::Check(const std::string& problem, bool (*holds)(const std::string&)) {
  return Flag(option_->check(
      [problem, holds](const std::string& value) { return holds(value) ? "" : problem; }));
}

Command Command::AddCommand(const std::string& name, const std::string& help,
                            const std::string& heading) {
  CLI::App* added = app_->require_subcommand(1)->add_subcommand(name, help);
  return Command(added->group(heading));
}

void Command::WhenChosen(std::function<void()> chosen) { app_->callback(std::move(chosen)); }

Command Command::AddAlternatives(const std::string& heading) {
  return Command(app_->add_option_group(heading)->require_option(1));
}

void Command::SetFooter(const std::string& text) { app_->footer(text); }
void Command::SetVersion(const std::string& text) { app_->set_version_flag("--version", text); }

template <typename T>
Flag Command::Add(const std::string& name, T& value, const std::string& help) {
  CLI::Option* option = AddVerbatim(
      *app_, name, help, [&value](const Values& values) { return Convert(values[0], value); });
  if constexpr (std::is_same_v<T, std::filesystem::path>) {
    option->default_function([&value] { return value.native(); });
  } else if constexpr (requires { absl::StrCat(value); }) {
    option->default_function([&value] { return absl::StrCat(value); });
  }
  if constexpr (!std::is_assignable_v<T&, std::string>)
    option->type_name(std::is_floating_point_v<T> ? "NUMBER" : "N");
  return Flag(option);
}

template Flag Command::Add(const std::string&, std::string&, const std::string&);
template Flag Command::Add(const std::string&, std::filesystem::path&, const std::string&);
template Flag Command::Add(const std::string&, int32_t&, const std::string&);
template Flag Command::Add(const std::string&, int64_t&, const std::string&);
template Flag Command::Add(const std::string&, uint32_t&, const std::string&);
template Flag Command::Add(const std::string&, uint64_t&, const std::string&);
template Flag Command::Add(const std::string&, double&, const std::string&);
template Flag Command::Add(const std::string&, std::optional<std::string>&, const std::string&);
template Flag Command::Add(const std::string&, std::optional<uint32_t>&, const std::string&);
template Flag Command::Add(const std::string&, std::optional<uint64_t>&, const std::string&);

Flag Command::AddSwitch(const std::string& name, bool& is_on, const std::string& help) {
  return Flag(app_->add_flag(name, is_on, help));
}

Flag Command::AddRepeated(const std::string& name, Values& values, const std::string& help) {
  // As one of CLI11's lists, it would also split a value in brackets, such as "[END]".
  return Flag(AddVerbatim(*app_, name, help, [&values](const Values& given) {
                values = given;
                return true;
              })->take_all());
}

template <typename T>
Flag Command::AddList(const std::string& name, std::vector<T>& values, const std::string& help) {
  return Flag(app_->add_option(name, values, help)->delimiter(',')->allow_extra_args(false))
      .NotEmpty()
      .Label("LIST");
}

template Flag Command::AddList(const std::string&, Values&, const std::string&);
template Flag Command::AddList(const std::string&, std::vector<int32_t>&, const std::string&);
template Flag Command::AddList(const std::string&, std::vector<uint32_t>&, const std::string&);

Flag Command::AddSeconds(const std::string& name, std::chrono::milliseconds& duration, double least,
                         const std::string& help) {
  const auto store = [&duration](const Values& values) {
    double seconds = 0;
    if (!Convert(values[0], seconds)) return false;
    duration = std::chrono::milliseconds(static_cast<int64_t>(seconds * 1000));
    return true;
  };
  return Flag(AddVerbatim(*app_, name, help, store))
      .BetweenReals(least, 7 * 86400.0)
      .Label("SECONDS")
      .ShowDefault(absl::StrCat(static_cast<double>(duration.count()) / 1000));
}

Flag Command::AddSize(const std::string& name, uint64_t& bytes, const std::string& help) {
  return AddSizeOrZero(name, bytes, help)
      .Check("expected a size such as 512MiB or 4GiB",
             [](const std::string& size) { return ParseBytes(size).value_or(0) > 0; });
}

Flag Command::AddSizeOrZero(const std::string& name, uint64_t& bytes, const std::string& help) {
  return AddFunction(
             name, [&bytes](const std::string& size) { bytes = ParseBytes(size).value(); }, help)
      .Check("expected a size such as 512MiB or 4GiB",
             [](const std::string& size) { return ParseBytes(size).ok(); })
      .Label("SIZE");
}

Flag Command::AddPairs(const std::string& name,
                       std::function<bool(const std::string&, std::string_view)> store,
                       const std::string& problem, const std::string& help) {
  const auto check = [store = std::move(store), problem](const std::string& pair) {
    const size_t equals = pair.rfind('=');
    const bool is_stored = equals > 0 && equals != std::string::npos &&
                           store(pair.substr(0, equals), std::string_view(pair).substr(equals + 1));
    return is_stored ? "" : problem;
  };
  return Flag(
      AddVerbatim(*app_, name, help, [](const Values&) { return true; })->take_all()->check(check));
}

Flag Command::AddFunction(const std::string& name, std::function<void(const std::string&)> store,
                          const std::string& help) {
  return Flag(AddVerbatim(*app_, name, help, [store = std::move(store)](const Values& values) {
    store(values[0]);
    return true;
  }));
}

CommandLine::CommandLine(const std::string& program, const std::string& help)
    : app_(std::make_unique<CLI::App>(help, program)) {
  app_->fallthrough();
}

CommandLine::~CommandLine() = default;

Grammar CommandLine::Describe() const { return DescribeCommand(*app_); }

absl::StatusOr<bool> CommandLine::Parse(int argc, const char* const* argv) {
  Values words = SeparateEmptyValues(app_.get(), {argv + 1, argv + argc});
  std::ranges::reverse(words);  // CLI11 takes them from the back.
  try {
    app_->parse(std::move(words));
    return true;
  } catch (const CLI::Success& done) {
    app_->exit(done);
    return false;
  } catch (const CLI::ParseError& error) {
    std::string command = app_->get_name();
    for (const CLI::App* level = app_.get(); !level->get_subcommands().empty();) {
      level = level->get_subcommands()[0];
      command += " " + level->get_name();
    }
    const Values unknown = app_->remaining();
    const bool lacks_command =
        app_->get_require_subcommand_min() > 0 && app_->get_subcommands().empty();
    const std::string problem = lacks_command && !unknown.empty()
                                    ? "there is no command " + Quoted(unknown[0])
                                    : error.what();
    return Invalid(absl::StripPrefix(problem, app_->get_name() + ": "), ". See `", command,
                   " --help`.");
  }
}

}  // namespace berth::cli
