// classify and rerank.

#include <optional>

#include "absl/strings/str_format.h"
#include "base/file.h"
#include "base/status.h"
#include "task/image_file.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/request_flags.h"
#include "tools/cli/terminal.h"

namespace berth::cli {
namespace {

struct ClassifyArguments : ModelArguments {
  std::optional<std::string> text;
  std::optional<std::string> text_pair;
  std::string image_file;
  uint32_t top = 5;
  bool truncate = false;
  UrgencyArguments urgency;
};

struct RerankArguments : ModelArguments {
  std::string query;
  std::vector<std::string> texts;
  uint32_t top = 0;
  bool truncate = false;
  UrgencyArguments urgency;
};

std::string FormatScore(float score) { return absl::StrFormat("%.4f", score); }

std::string Format(const v1::ClassifyResponse& response) {
  if (!response.labels().empty()) {
    Table table = {{"SCORE", "LABEL"}};
    for (const v1::ClassifyResponse::Label& label : response.labels())
      table.push_back({FormatScore(label.score()), label.label()});
    return FormatTable(table);
  }
  Table table = {{"SCORE", "LABEL", "START", "END", "TEXT"}};
  for (const v1::ClassifyResponse::Entity& entity : response.entities()) {
    table.push_back({FormatScore(entity.score()), entity.label(), absl::StrCat(entity.start()),
                     absl::StrCat(entity.end()), entity.text()});
  }
  return response.entities().empty() ? "The text has no entities.\n" : FormatTable(table);
}

absl::Status ClassifyCommand(const ClassifyArguments& arguments) {
  v1::ClassifyRequest request;
  request.set_model(arguments.name);
  if (arguments.text) {
    request.set_text(*arguments.text);
  } else {
    BERTH_ASSIGN_OR_RETURN(*request.mutable_image(),
                           ReadFile(arguments.image_file, kMaxImageFileBytes));
  }
  if (arguments.text_pair) request.set_text_pair(*arguments.text_pair);
  request.set_top(arguments.top);
  request.set_truncate(arguments.truncate);
  *request.mutable_urgency() = ToUrgency(arguments.urgency);
  BERTH_ASSIGN_OR_RETURN(const auto response, Client(arguments.endpoint).Classify(request));
  return Report(arguments.json, response, Format(response));
}

void AddClassify(Commands& commands) {
  auto [command, arguments] =
      commands.Add("classify", "Label a text, its tokens or an image", ClassifyCommand);
  AddName(command, arguments);
  Command input = command.AddAlternatives("Input");
  const Flag text = input.Add("--text", arguments.text, "The text").Utf8();
  input.Add("--image", arguments.image_file, "A JPEG or PNG file").Label("FILE").NotEmpty();
  command.Add("--text-pair", arguments.text_pair, "A second text, for a model that takes two")
      .Utf8()
      .Needs(text);
  command.Add("--top", arguments.top, "How many labels to show; 0 shows all").ShowDefault();
  AddTruncateFlag(command, arguments.truncate);
  AddUrgencyFlags(command, arguments.urgency);
}

absl::Status RerankCommand(const RerankArguments& arguments) {
  v1::RerankRequest request;
  request.set_model(arguments.name);
  request.set_query(arguments.query);
  request.mutable_texts()->Add(arguments.texts.begin(), arguments.texts.end());
  request.set_top(arguments.top);
  request.set_truncate(arguments.truncate);
  *request.mutable_urgency() = ToUrgency(arguments.urgency);
  BERTH_ASSIGN_OR_RETURN(const auto response, Client(arguments.endpoint).Rerank(request));
  Table table = {{"SCORE", "INDEX", "TEXT"}};
  for (const v1::RerankResponse::Result& result : response.results()) {
    if (result.index() >= arguments.texts.size())
      return absl::InternalError("the server ranked a text that it was not sent");
    table.push_back({FormatScore(result.score()), absl::StrCat(result.index()),
                     arguments.texts[result.index()]});
  }
  return Report(arguments.json, response, FormatTable(table));
}

void AddRerank(Commands& commands) {
  auto [command, arguments] =
      commands.Add("rerank", "Order texts by their relevance to a query", RerankCommand);
  AddName(command, arguments);
  command.Add("--query", arguments.query, "The query").Required().Utf8();
  command.AddRepeated("--text", arguments.texts, "A text to rank").Required().Utf8();
  command.Add("--top", arguments.top, "How many texts to show (default: all)");
  AddTruncateFlag(command, arguments.truncate);
  AddUrgencyFlags(command, arguments.urgency);
}

}  // namespace

void AddClassifierCommands(Commands& commands) {
  AddClassify(commands);
  AddRerank(commands);
}

}  // namespace berth::cli
