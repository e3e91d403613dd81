// requests: the server's recent requests, and where the time of one went.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "base/status.h"
#include "base/utf8.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/tables.h"

namespace berth::cli {
namespace {

struct RequestsArguments : CommonArguments {
  std::string id;
  std::string model;
  uint32_t limit = 20;
  bool slowest = false;
  bool suspect = false;
};

std::string Seconds(double seconds) { return seconds > 0 ? absl::StrFormat("%.3f", seconds) : ""; }

std::string StatusOf(const v1::Request& request) {
  return (request.status().empty() ? "(" + request.stage() + ")" : request.status()) +
         (request.suspect() ? ", suspect" : "");
}

std::string FormatList(const v1::ListRequestsResponse& list) {
  if (list.requests().empty()) return "There has been no such request lately.\n";
  Table table = {
      {"ID", "MODEL", "STATUS", "TOKENS", "SECONDS", "QUEUED", "PREEMPTED", "RECOVERING"}};
  for (const v1::Request& request : list.requests()) {
    table.push_back({request.id(), request.model(), StatusOf(request),
                     absl::StrCat(request.new_tokens()), Seconds(request.seconds()),
                     Seconds(request.queued_seconds()), Seconds(request.preempted_seconds()),
                     Seconds(request.recovering_seconds())});
  }
  return FormatTable(table);
}

std::string Explain(const v1::Request& request) {
  std::string text =
      Printable(absl::StrFormat("%s to %s, at %s: %s after %.3f s", request.id(), request.model(),
                                request.time(), StatusOf(request), request.seconds()));
  if (request.new_tokens() > 0) {
    absl::StrAppendFormat(&text, ", with %d tokens, the first after %.3f s", request.new_tokens(),
                          request.first_token_seconds());
  }
  Table table = {
      {"STAGE", "SECONDS", "MEANING"},
      {"queued", Seconds(request.queued_seconds()), "it waited for KV room or for other prompts"},
      {"running", Seconds(request.running_seconds()), "it took turns with the other requests"},
      {"preempted", Seconds(request.preempted_seconds()),
       absl::StrCat("it gave up its KV (times: ", request.preemptions(), ")")},
      {"recovering", Seconds(request.recovering_seconds()),
       absl::StrCat("it waited for a reset or a move (replays: ", request.replays(), ")")},
      {"held", Seconds(request.held_seconds()), "its answer waited for a probe"}};
  std::erase_if(table, [](const auto& row) { return row[1].empty(); });
  return text + "\n\n" + FormatTable(table);
}

// Those that name the request, and if it waited for a recovery, the chips' events of that time.
std::string EventsAround(const v1::Request& request, const v1::Events& events) {
  const auto time_of = [](const std::string& text) {
    absl::Time time;
    absl::ParseTime(absl::RFC3339_full, text, &time, nullptr);
    return time;
  };
  std::string text;
  for (const v1::Event& event : events.events()) {
    const double after = absl::ToDoubleSeconds(time_of(event.time()) - time_of(request.time()));
    const bool explains_wait = request.recovering_seconds() > 0 &&
                               event.kind().starts_with("chip_") && after >= 0 &&
                               after <= request.seconds() + 0.001;
    if (explains_wait || std::ranges::count(event.requests(), request.id()) > 0)
      text += FormatEvent(event);
  }
  return text.empty() ? "" : "\n" + text;
}

absl::Status RequestsCommand(const RequestsArguments& arguments) {
  v1::ListRequestsRequest query;
  query.set_id(arguments.id);
  query.set_model(arguments.model);
  query.set_limit(arguments.limit);
  query.set_slowest(arguments.slowest);
  query.set_suspect(arguments.suspect);
  Client client(arguments.endpoint);
  BERTH_ASSIGN_OR_RETURN(const v1::ListRequestsResponse list, client.ListRequests(query));
  if (arguments.id.empty()) return Report(arguments.json, list, FormatList(list));
  if (list.requests().empty()) {
    return Error(absl::StatusCode::kNotFound, "the server remembers no request ",
                 Quoted(arguments.id), ". An older one is in its --access-log, if it has one.");
  }
  const v1::Request& slowest =
      *std::ranges::max_element(list.requests(), {}, &v1::Request::seconds);
  BERTH_ASSIGN_OR_RETURN(const v1::Events events, client.ListEvents());
  return Report(arguments.json, list,
                (list.requests_size() > 1 ? FormatList(list) + "\nThe slowest was " : "") +
                    Explain(slowest) + EventsAround(slowest, events));
}

}  // namespace

void AddRequestsCommand(Commands& commands) {
  auto [command, arguments] = commands.Add(
      "requests", "List recent requests, or show where the time of one went", RequestsCommand);
  command.Add("ID", arguments.id, "A request's id, from the header x-request-id").Utf8();
  command.Add("--model", arguments.model, "Only this model's requests").Utf8().Label("NAME");
  command.Add("--limit", arguments.limit, "How many to list; 0 lists all").ShowDefault();
  command.AddSwitch("--slowest", arguments.slowest, "List the slowest, and not the latest");
  command.AddSwitch("--suspect", arguments.suspect, "Only those whose answers may be wrong");
}

}  // namespace berth::cli
