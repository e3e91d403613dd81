#include "tools/cli/soak_command.h"

#include <algorithm>
#include <array>
#include <iostream>
#include <mutex>
#include <thread>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/byte_size.h"
#include "base/percentile.h"
#include "base/status.h"
#include "base/utf8.h"
#include "tools/cli/output.pb.h"
#include "tools/cli/soak_traffic.h"
#include "tools/cli/terminal.h"

namespace berth::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint32_t kDefaultClients = 16;
constexpr auto kTick = std::chrono::milliseconds(500);
constexpr auto kProgressInterval = std::chrono::minutes(1);
constexpr int kMaxNotes = 10;
// A swap holds two generations for a while, which a median could take for a leak, or hide one
// behind.
constexpr int kFloorPercent = 10;
// What resident memory may gain from the second quarter to the last.
constexpr double kMemorySlack = 0.05;
constexpr double kMemorySlackBytes = 4 * kMiB;
// The last one needs a worker process.
constexpr std::array kFaults = {
    "ccu-exception", "submit-error",         "corrupt-output", "slow-completion", "device-lost",
    "corrupt-once",  "duplicate-completion", "hang",           "late-completion", "driver-crash"};

class SoakTest {
 public:
  explicit SoakTest(const SoakArguments& arguments)
      : arguments_(arguments), client_(arguments.endpoint) {}

  absl::Status Prepare() {
    for (const std::string& name : arguments_.models) {
      BERTH_ASSIGN_OR_RETURN(const v1::Model model, client_.FindModel(name));
      BERTH_ASSIGN_OR_RETURN(const v1::Device device, client_.DeviceOf(model));
      if (!device.deterministic()) {
        return Invalid("answers cannot be checked on ", device.id(),
                       ": its driver is not deterministic");
      }
      BERTH_ASSIGN_OR_RETURN(
          traffic_.emplace_back(),
          SoakTraffic::Record(client_, model, arguments_.prompt_tokens, arguments_.new_tokens));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Soak> Run() {
    const Clock::time_point start = Clock::now();
    {
      std::vector<std::jthread> threads;
      for (uint32_t i = 0; i < clients_; ++i)
        threads.emplace_back(std::bind_front(&SoakTest::Ask, this), i);
      threads.emplace_back(std::bind_front(&SoakTest::Disturb, this));
      const absl::Status watched = Watch(start);
      for (std::jthread& thread : threads) thread.request_stop();
      BERTH_RETURN_IF_ERROR(watched);
    }
    result_.set_seconds(std::chrono::duration<double>(Clock::now() - start).count());
    const size_t quarter = std::max<size_t>(memory_.size() / 4, 1);
    const std::span samples(memory_);
    result_.set_early_memory_bytes(static_cast<uint64_t>(
        Percentile(samples.subspan(samples.size() / 4, quarter), kFloorPercent)));
    result_.set_late_memory_bytes(
        static_cast<uint64_t>(Percentile(samples.last(quarter), kFloorPercent)));
    BERTH_RETURN_IF_ERROR(CheckAftermath());
    return result_;
  }

 private:
  void Ask(const std::stop_token& stop, uint32_t seed) {
    std::mt19937 random(seed);
    while (!stop.stop_requested()) {
      const size_t model = random() % traffic_.size();
      const absl::StatusOr<SoakTraffic::Outcome> outcome = traffic_[model].Send(client_, random);
      std::unique_lock lock(mutex_);
      result_.set_requests(result_.requests() + 1);
      if (!outcome.ok()) {
        result_.set_failed_requests(result_.failed_requests() + 1);
        Note(absl::StrCat("a request failed: ", outcome.status().message()));
        lock.unlock();
        std::this_thread::sleep_for(kTick);
      } else if (*outcome == SoakTraffic::Outcome::kWrong) {
        result_.set_wrong_answers(result_.wrong_answers() + 1);
        Note(Quoted(arguments_.models[model]) + " gave a wrong answer");
      } else if (*outcome == SoakTraffic::Outcome::kCancelled) {
        result_.set_cancelled_requests(result_.cancelled_requests() + 1);
      }
    }
  }

  // Lets a round of requests end between two disturbances, so that none strikes out.
  void Disturb(const std::stop_token& stop) {
    std::mt19937 random(1);
    for (uint64_t turn = 0, due = clients_; !stop.stop_requested();
         std::this_thread::sleep_for(kTick)) {
      if (Snapshot().requests() < due) continue;
      const absl::StatusOr<v1::Model> model =
          client_.FindModel(arguments_.models[random() % traffic_.size()]);
      if (!model.ok() || model->state() != v1::Model::READY) continue;
      const absl::Status status = ++turn % 3 == 0 ? Swap(*model) : Break(*model, random);
      const std::lock_guard lock(mutex_);
      due = result_.requests() + clients_;
      if (status.ok()) continue;
      // The server's own rules may forbid these, which is no failure of it.
      const bool forbidden = absl::IsUnimplemented(status) || absl::IsPermissionDenied(status);
      if (!forbidden) result_.set_failed_operations(result_.failed_operations() + 1);
      Note(absl::StrCat(turn % 3 == 0 ? "no swap: " : "no fault: ", status.message()));
    }
  }

  absl::Status Swap(const v1::Model& model) {
    v1::LoadModelRequest request;
    request.set_name(model.name());
    request.set_path(model.path());
    request.set_replace(true);
    BERTH_RETURN_IF_ERROR(client_.LoadModel(request).status());
    const std::lock_guard lock(mutex_);
    result_.set_swaps(result_.swaps() + 1);
    return absl::OkStatus();
  }

  absl::Status Break(const v1::Model& model, std::mt19937& random) {
    BERTH_ASSIGN_OR_RETURN(const v1::Health health, client_.GetHealth());
    BERTH_ASSIGN_OR_RETURN(const v1::Device device, client_.DeviceOf(model));
    // Some to spare, since one fault can cost a neighbour's budget too.
    if (std::ranges::any_of(health.chips(),
                            [](const auto& chip) { return chip.recoveries_left() <= 2; })) {
      return Unimplemented(
          "a reset budget is nearly spent. Serve with a larger --reset-budget for more.");
    }
    v1::Fault fault;
    fault.set_chip(model.chips(static_cast<int>(random() % model.chips_size())));
    fault.set_kind(kFaults[Snapshot().faults() % (kFaults.size() - (device.isolated() ? 0 : 1))]);
    BERTH_RETURN_IF_ERROR(client_.Inject(fault).status());
    const std::lock_guard lock(mutex_);
    result_.set_faults(result_.faults() + 1);
    return absl::OkStatus();
  }

  absl::Status Watch(Clock::time_point start) {
    Clock::time_point next_line = start + kProgressInterval;
    do {
      std::this_thread::sleep_for(kTick);
      BERTH_ASSIGN_OR_RETURN(const v1::Health health, client_.GetHealth());
      memory_.push_back(static_cast<double>(health.server_memory_bytes()));
      if (Clock::now() < next_line) continue;
      const Soak now = Snapshot();
      std::cerr << absl::StrFormat(
          "%d min: %d requests, %d wrong, %d failed, %d swaps, %d faults, %s\n",
          (next_line - start) / std::chrono::minutes(1), now.requests(), now.wrong_answers(),
          now.failed_requests(), now.swaps(), now.faults(),
          FormatBytes(health.server_memory_bytes()));
      next_line += kProgressInterval;
    } while (Clock::now() < start + arguments_.duration);
    return absl::OkStatus();
  }

  // The server needs a moment to notice the last hang-ups.
  absl::Status CheckAftermath() {
    for (int looks = 0; looks == 0 || (looks < 60 && result_.kv_tokens_held() > 0); ++looks) {
      std::this_thread::sleep_for(kTick);
      result_.set_kv_tokens_held(0);
      for (const std::string& name : arguments_.models) {
        BERTH_ASSIGN_OR_RETURN(const v1::Model model, client_.FindModel(name));
        result_.set_kv_tokens_held(result_.kv_tokens_held() + model.kv_tokens_used());
      }
    }
    return absl::OkStatus();
  }

  Soak Snapshot() {
    const std::lock_guard lock(mutex_);
    return result_;
  }

  // Needs mutex_.
  void Note(const std::string& note) {
    if (result_.notes_size() < kMaxNotes && std::ranges::count(result_.notes(), note) == 0)
      result_.add_notes(note);
  }

  const SoakArguments& arguments_;
  const uint32_t clients_ = arguments_.sequences.value_or(kDefaultClients);
  Client client_;
  std::vector<SoakTraffic> traffic_;  // By model.
  std::vector<double> memory_;
  std::mutex mutex_;
  Soak result_;  // Guarded by mutex_ while there are threads.
};

std::vector<std::string> Complaints(const Soak& soak) {
  std::vector<std::string> complaints;
  const auto count = [&](uint64_t number, std::string_view what) {
    if (number > 0) complaints.push_back(absl::StrCat(number, " ", what));
  };
  count(soak.wrong_answers(), "answers were wrong");
  count(soak.failed_requests(), "requests failed");
  count(soak.failed_operations(), "swaps or faults failed");
  count(soak.kv_tokens_held(), "tokens of KV room did not come back");
  if (static_cast<double>(soak.late_memory_bytes()) >
      static_cast<double>(soak.early_memory_bytes()) * (1 + kMemorySlack) + kMemorySlackBytes) {
    complaints.emplace_back("the server's memory grew");
  }
  return complaints;
}

}  // namespace

absl::Status SoakCommand(const SoakArguments& arguments) {
  SoakTest test(arguments);
  BERTH_RETURN_IF_ERROR(test.Prepare());
  BERTH_ASSIGN_OR_RETURN(Soak soak, test.Run());
  const std::vector<std::string> complaints = Complaints(soak);
  soak.set_passed(complaints.empty());
  Table table = {
      {"time", absl::StrFormat("%.0f s", soak.seconds())},
      {"requests", absl::StrCat(soak.requests(), ", of which ", soak.cancelled_requests(),
                                " hung up on purpose")},
      {"wrong, failed", absl::StrCat(soak.wrong_answers(), ", ", soak.failed_requests())},
      {"swaps, faults", absl::StrCat(soak.swaps(), ", ", soak.faults())},
      {"server memory",
       absl::StrCat(FormatBytes(soak.early_memory_bytes()), " in the second quarter, ",
                    FormatBytes(soak.late_memory_bytes()), " in the last")}};
  for (const std::string& note : soak.notes()) table.push_back({"note", note});
  BERTH_RETURN_IF_ERROR(Report(arguments.json, soak, FormatTable(table)));
  if (soak.passed()) return absl::OkStatus();
  return Error(absl::StatusCode::kInternal,
               "the soak test failed: ", absl::StrJoin(complaints, "; "));
}

}  // namespace berth::cli
