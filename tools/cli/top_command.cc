// A live view of chips, models and events.

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <ftxui/component/component.hpp>
#include <ftxui/component/loop.hpp>
#include <ftxui/component/screen_interactive.hpp>
#include <ftxui/dom/elements.hpp>
#include <map>
#include <ranges>
#include <thread>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/utf8.h"
#include "tools/cli/client.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"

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

// With the borders of a panel, neither table is wider than 80 columns.
constexpr size_t kWidth = 78;

// Names and ids are ASCII, but for an owner's.
std::string Clip(std::string text, size_t width) {
  if (text.size() <= width) return text;
  text.resize(width - 1);
  while (!IsValidUtf8(text)) text.pop_back();
  return text + "~";
}

// In five characters at most.
std::string Brief(double count) {
  if (count < 99'999) return absl::StrFormat("%.0f", count);
  return count < 9e6 ? absl::StrFormat("%.0fk", count / 1e3)
                     : absl::StrFormat("%.0fM", count / 1e6);
}

std::string Share(double part, double whole) {
  return whole > 0 ? absl::StrFormat("%.0f%%", std::min(100 * part / whole, 100.0)) : "";
}

// Shortens the cells of one column until the table fits.
Table Fitted(Table table, size_t column) {
  for (size_t width = kWidth; width > table[0][column].size(); --width) {
    for (std::vector<std::string>& row : table) row[column] = Clip(row[column], width);
    const std::vector<std::string> lines = absl::StrSplit(FormatTable(table), '\n');
    if (std::ranges::all_of(lines, [](const auto& line) { return line.size() <= kWidth; })) break;
  }
  return table;
}

// How much a counter has grown between two snapshots. It has not if it has started again.
template <typename Row, typename Count>
double Growth(const Row& now, const Row* before, Count (Row::*count)() const) {
  if (before == nullptr || (now.*count)() < (before->*count)()) return 0;
  return static_cast<double>((now.*count)() - (before->*count)());
}

template <typename Rows, typename Key>
const Rows::value_type* Find(const Rows& rows, const std::string& name, Key key) {
  const auto found = std::ranges::find(rows, name, key);
  return found != rows.end() ? &*found : nullptr;
}

double SecondsBetween(const Snapshot& now, const Snapshot& before) {
  return std::chrono::duration<double>(now.time - before.time).count();
}

Table ChipsTable(const Snapshot& now, const Snapshot& before) {
  using Chip = v1::ChipHealth;
  const double seconds = SecondsBetween(now, before);
  Table table = {{"CHIP", "STATE", "BUSY", "MEMORY", "JOBS/S", "RESETS", "MODELS"}};
  for (const Chip& chip : now.health.chips()) {
    const Chip* old = Find(before.health.chips(), chip.id(), &Chip::id);
    table.push_back({Clip(chip.id(), 16), Chip::State_Name(chip.state()),
                     Share(Growth(chip, old, &Chip::busy_seconds), seconds),
                     Share(static_cast<double>(chip.memory_used_bytes()),
                           static_cast<double>(chip.memory_bytes())),
                     Brief(Growth(chip, old, &Chip::jobs_completed) / seconds),
                     Brief(static_cast<double>(chip.resets())), absl::StrJoin(chip.models(), ",")});
  }
  return Fitted(table, table[0].size() - 1);
}

Table RatesTable(const Snapshot& now, const Snapshot& before) {
  using v1::Model;
  const double seconds = SecondsBetween(now, before);
  Table table = {{"MODEL", "STATE", "PREFILL/S", "DECODE/S", "RUNNING", "QUEUED", "KV"}};
  for (const Model& model : now.models.models()) {
    const Model* old = Find(before.models.models(), model.name(), &Model::name);
    table.push_back({model.name(), Model::State_Name(model.state()),
                     Brief(Growth(model, old, &Model::prefilled_tokens) / seconds),
                     Brief(Growth(model, old, &Model::decoded_tokens) / seconds),
                     absl::StrCat(model.running_requests()), absl::StrCat(model.waiting_requests()),
                     Share(static_cast<double>(model.kv_tokens_used()),
                           static_cast<double>(model.kv_tokens()))});
  }
  return Fitted(table, 0);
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
    // Only the time of day, from "2026-01-31T12:34:56.789Z".
    const std::string time = event.time().substr(event.time().find('T') + 1, 8);
    const std::string line = Printable(
        absl::StrCat(time, " ", event.kind(), " ", event.subject(), ": ", event.message()));
    events.push_back(ftxui::text(line) |
                     (event.warning() ? ftxui::color(ftxui::Color::Yellow) : ftxui::nothing));
  }
  return ftxui::vbox({Panel("Chips", ChipsTable(now, before)),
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
    std::this_thread::sleep_for(kRefreshInterval);
    BERTH_ASSIGN_OR_RETURN(const Snapshot later, TakeSnapshot(client));
    Print(FormatTable(ChipsTable(later, now)) + "\n" + FormatTable(RatesTable(later, now)));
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
  commands.Add("top", "Watch utilisation, token rates, queues and events", TopCommand);
}

}  // namespace berth::cli
