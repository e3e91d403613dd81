#include "tools/cli/generation.h"

#include <unistd.h>

#include "absl/strings/str_join.h"
#include "base/utf8.h"
#include "tools/cli/terminal.h"

namespace berth::cli {

v1::Urgency ToUrgency(const RequestArguments& arguments) {
  v1::Urgency urgency;
  if (arguments.priority == "high") urgency.set_priority(v1::Urgency::HIGH);
  if (arguments.priority == "low") urgency.set_priority(v1::Urgency::LOW);
  urgency.set_timeout_seconds(std::chrono::duration<double>(arguments.timeout).count());
  return urgency;
}

v1::GenerateRequest ToRequest(const RequestArguments& arguments) {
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
  request.set_owner(arguments.owner);
  *request.mutable_urgency() = ToUrgency(arguments);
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
