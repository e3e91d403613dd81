#include "tools/cli/completion.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace berth::cli {
namespace {

// The branches of three `case` statements.
struct Branches {
  void Add(const Grammar& command, const std::string& path, std::set<std::string> inherited) {
    for (const Grammar::Flag& flag : command.flags) {
      if (flag.is_positional) continue;
      inherited.insert(flag.name);
      if (flag.label.empty()) continue;
      absl::StrAppend(&values, "    '", path, " '*'/", flag.name, "') choices='",
                      absl::StrJoin(flag.choices, " "), "' ;;\n");
    }
    std::string names;
    for (const Grammar& next : command.commands) {
      absl::StrAppend(&names, " ", next.name);
      absl::StrAppend(&steps, "      '", path, " ", next.name, "') command+=\" $word\" ;;\n");
      Add(next, path + " " + next.name, inherited);
    }
    absl::StrAppend(&words, "    '", path, "') choices='", names, "' flags='",
                    absl::StrJoin(inherited, " "), "' ;;\n");
  }

  std::string steps;
  std::string words;
  std::string values;
};

}  // namespace

std::string CompletionScript(const Grammar& berth, std::string_view shell) {
  Branches branches;
  branches.Add(berth, berth.name, {});
  // Both shells read this the same way. It takes the words before the cursor, and sets `choices`.
  const std::string common = absl::StrCat(
      "_berth_choices() {\n  local command=berth word flags previous\n"
      "  for word in \"$@\"; do\n    previous=$word\n    case \"$command $word\" in\n",
      branches.steps, "    esac\n  done\n  case $command in\n", branches.words,
      "  esac\n  [[ $current == -* ]] && choices=$flags\n  case \"$command /$previous\" in\n",
      branches.values, "  esac\n}\n");
  if (shell == "zsh") {
    return absl::StrCat("#compdef berth\n", common,
                        "local choices current=$words[CURRENT]\n"
                        "_berth_choices \"${(@)words[2,CURRENT-1]}\"\n"
                        "if [[ -n $choices ]]; then compadd -- ${=choices}; else _files; fi\n");
  }
  return absl::StrCat(common,
                      "_berth() {\n  local choices current=${COMP_WORDS[COMP_CWORD]}\n"
                      "  _berth_choices \"${COMP_WORDS[@]:1:COMP_CWORD-1}\"\n"
                      "  mapfile -t COMPREPLY < <(compgen -W \"$choices\" -- \"$current\")\n"
                      "}\ncomplete -o default -F _berth berth\n");
}

}  // namespace berth::cli
