#include "tools/cli/generation.h"

#include <unistd.h>

#include "absl/strings/str_join.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "base/text_file.h"
#include "base/utf8.h"
#include "tools/cli/terminal.h"

namespace berth::cli {

Command AddRequestFlags(Command command, RequestArguments& request) {
  Command input = command.AddAlternatives("Input");
  input.Add("--prompt", request.prompt, "The text to continue").Utf8();
  input.Add("--prompt-file", request.prompt_file, "A file that holds the text to continue")
      .Label("FILE")
      .NotEmpty();
  const Flag tokens = input.AddList("--tokens", request.tokens, "The token ids to continue: 1,2,3");
  command.AddSwitch("--chat", request.chat, "Send the prompt as a user's message").Excludes(tokens);
  command.Add("--system", request.system, "A system prompt; implies --chat")
      .Utf8()
      .Excludes(tokens);
  command.Add("--max-tokens", request.max_tokens, "The most tokens to generate (default: 256)")
      .Between(1, UINT32_MAX);
  command.Add("--temperature", request.temperature, "0, the default, is greedy")
      .BetweenReals(0, 1e6);
  command.Add("--top-k", request.top_k, "Sample from this many of the likeliest tokens")
      .Between(0, INT32_MAX);
  command.Add("--top-p", request.top_p, "Sample from the likeliest tokens with this share")
      .BetweenReals(0, 1);
  command.Add("--seed", request.seed, "Makes sampling repeatable");
  command.AddRepeated("--stop", request.stop, "End before this text").Utf8();
  command.AddSwitch("--ignore-eos", request.ignore_eos, "Go on past the model's stop tokens");
  return input;
}

absl::StatusOr<v1::GenerateRequest> ToRequest(RequestArguments arguments) {
  constexpr uint64_t kMaxPromptFileBytes = 16 * kMiB;
  if (!arguments.prompt_file.empty()) {
    BERTH_ASSIGN_OR_RETURN(arguments.prompt,
                           ReadTextFile(arguments.prompt_file, kMaxPromptFileBytes));
  }
  v1::GenerateRequest request;
  const auto say = [&](std::string_view role, std::string_view content) {
    v1::Message& message = *request.add_messages();
    message.set_role(role);
    message.set_content(content);
  };
  if (arguments.system) say("system", *arguments.system);
  if (arguments.prompt && (arguments.chat || arguments.system)) {
    say("user", *arguments.prompt);
  } else if (arguments.prompt) {
    request.set_prompt(*arguments.prompt);
  }
  request.mutable_tokens()->Add(arguments.tokens.begin(), arguments.tokens.end());
  request.set_max_tokens(arguments.max_tokens);
  request.set_temperature(arguments.temperature);
  request.set_top_k(arguments.top_k);
  request.set_top_p(arguments.top_p);
  if (arguments.seed) request.set_seed(*arguments.seed);
  request.mutable_stop()->Add(arguments.stop.begin(), arguments.stop.end());
  request.set_ignore_eos(arguments.ignore_eos);
  return request;
}

void GenerationPrinter::Add(const v1::GenerateResponse& part) {
  whole_.mutable_tokens()->MergeFrom(part.tokens());
  whole_.mutable_text()->append(part.text());
  whole_.set_finish_reason(part.finish_reason());
  whole_.set_prompt_tokens(part.prompt_tokens());
  whole_.set_reused_prompt_tokens(part.reused_prompt_tokens());
  // A model can spell anything, and must not steer the terminal.
  if (!json_) Print(isatty(STDOUT_FILENO) != 0 ? PrintableLines(part.text()) : part.text());
}

absl::Status GenerationPrinter::Finish(const absl::Status& status) {
  if (!status.ok()) {
    if (!json_ && !whole_.text().empty()) Print("\n");
    return status;
  }
  // A model without a tokenizer has nothing else to show.
  const bool shows_tokens =
      whole_.text().empty() && (whole_.tokens_size() > 1 || whole_.finish_reason() != "stop");
  return Report(json_, whole_, (shows_tokens ? absl::StrJoin(whole_.tokens(), ",") : "") + "\n");
}

}  // namespace berth::cli
