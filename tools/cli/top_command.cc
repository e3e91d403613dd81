// A live view of chips, models and events.

#include <unistd.h>

#include <chrono>
#include <ftxui/component/component.hpp>
#include <ftxui/component/loop.hpp>
#include <ftxui/component/screen_interactive.hpp>
#include <ftxui/dom/elements.hpp>
#include <map>
#include <ranges>
#include <thread>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/utf8.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/tables.h"

namespace berth::cli {
namespace {

using Clock = std::chrono::steady_clock;
constexpr auto kRefreshInterval = std::chrono::seconds(1);
constexpr auto kKeyInterval = std::chrono::milliseconds(50);

struct Snapshot {
  Clock::time_point time;
  v1::Health health;
  v1::ListModelsResponse models;
  v1::Events events;
};

absl::StatusOr<Snapshot> TakeSnapshot(Client& client) {
  Snapshot snapshot = {.time = Clock::now()};
  BERTH_ASSIGN_OR_RETURN(snapshot.health, client.GetHealth());
  BERTH_ASSIGN_OR_RETURN(snapshot.models, client.ListModels());
  BERTH_ASSIGN_OR_RETURN(snapshot.events, client.ListEvents());
  return snapshot;
}

// ModelsTable(), with token rates in the place of the digest.
Table RatesTable(const Snapshot& now, const Snapshot& before) {
  const double seconds = std::chrono::duration<double>(now.time - before.time).count();
  Table table = ModelsTable(now.models);
  table[0].back() = "PREFILL/S";
  table[0].emplace_back("DECODE/S");
  for (int i = 0; i < now.models.models_size(); ++i) {
    const v1::Model& model = now.models.models(i);
    const auto old = std::ranges::find(before.models.models(), model.name(), &v1::Model::name);
    const auto rate = [&](uint64_t (v1::Model::*count)() const) {
      // A count falls when its model is replaced.
      if (old == before.models.models().end() || (model.*count)() < (*old.*count)())
        return std::string();
      return absl::StrFormat("%.0f",
                             static_cast<double>((model.*count)() - (*old.*count)()) / seconds);
    };
    table[i + 1].back() = rate(&v1::Model::prefilled_tokens);
    table[i + 1].push_back(rate(&v1::Model::decoded_tokens));
  }
  return table;
}

// The second column of both tables is a state.
ftxui::Element Panel(const std::string& title, const Table& table) {
  const std::map<std::string, ftxui::Color> colours = {{"HEALTHY", ftxui::Color::Green},
                                                       {"READY", ftxui::Color::Green},
                                                       {"FAILED", ftxui::Color::Red},
                                                       {"ABSENT", ftxui::Color::Red}};
  const std::vector<std::string> lines = absl::StrSplit(FormatTable(table), '\n');
  ftxui::Elements rows = {ftxui::text(lines[0]) | ftxui::bold};
  for (size_t i = 1; i < table.size(); ++i) {
    const auto colour = colours.find(table[i][1]);
    rows.push_back(ftxui::text(lines[i]) |
                   ftxui::color(colour != colours.end() ? colour->second
                                                        : ftxui::Color(ftxui::Color::Yellow)));
  }
  return ftxui::window(ftxui::text(title), ftxui::vbox(std::move(rows)));
}

ftxui::Element Draw(const Snapshot& now, const Snapshot& before, const absl::Status& trouble) {
  ftxui::Elements events;
  for (const v1::Event& event : now.events.events() | std::views::reverse) {
    std::string line = FormatEvent(event);
    line.pop_back();
    events.push_back(ftxui::text(line) |
                     (event.warning() ? ftxui::color(ftxui::Color::Yellow) : ftxui::nothing));
  }
  return ftxui::vbox({Panel("Chips", HealthTable(now.health)),
                      Panel("Models", RatesTable(now, before)),
                      ftxui::window(ftxui::text("Events, latest first"),
                                    ftxui::vbox(std::move(events)) | ftxui::yframe) |
                          ftxui::flex,
                      trouble.ok() ? ftxui::text("q: quit") | ftxui::dim
                                   : ftxui::text("STALE: " + Printable(trouble.message())) |
                                         ftxui::color(ftxui::Color::Red)});
}

absl::Status TopCommand(const CommonArguments& arguments) {
  Client client(arguments.endpoint);
  BERTH_ASSIGN_OR_RETURN(Snapshot now, TakeSnapshot(client));
  if (arguments.json) {
    // One object, with the members of both.
    const std::string chips = ToJson(now.health);
    Print(chips.substr(0, chips.rfind('}')) + "," + ToJson(now.models).substr(1));
    return absl::OkStatus();
  }
  if (isatty(STDIN_FILENO) == 0 || isatty(STDOUT_FILENO) == 0) {
    Print(FormatHealth(now.health) + "\n" + FormatModels(now.models));
    return absl::OkStatus();
  }

  Snapshot before;
  absl::Status trouble;
  auto screen = ftxui::ScreenInteractive::Fullscreen();
  screen.TrackMouse(false);
  ftxui::Loop loop(&screen,
                   ftxui::Renderer([&] { return Draw(now, before, trouble); }) |
                       ftxui::CatchEvent([&](const ftxui::Event& event) {
                         if (event == ftxui::Event::Character('q') || event == ftxui::Event::Escape)
                           screen.Exit();
                         return false;
                       }));
  for (Clock::time_point due = Clock::now() + kRefreshInterval; !loop.HasQuitted();
       std::this_thread::sleep_for(kKeyInterval)) {
    loop.RunOnce();
    if (Clock::now() < due) continue;
    absl::StatusOr<Snapshot> next = TakeSnapshot(client);
    trouble = next.status();
    if (next.ok()) before = std::exchange(now, *std::move(next));
    due = Clock::now() + kRefreshInterval;
    screen.PostEvent(ftxui::Event::Custom);
  }
  return absl::OkStatus();
}

}  // namespace

void AddTopCommand(Commands& commands) {
  commands.Add("top", "Watch chips, models and events", TopCommand);
}

}  // namespace berth::cli
