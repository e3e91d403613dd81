#include "driver_shim/faults.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

// By Fault.
constexpr std::array<std::string_view, 16> kNames = {"ccu-exception",      "hang",
                                                     "corrupt-output",     "corrupt-once",
                                                     "device-lost",        "submit-error",
                                                     "allocation-failure", "slow-completion",
                                                     "late-completion",    "duplicate-completion",
                                                     "reset-failure",      "silent-corruption",
                                                     "driver-crash",       "illegal-address",
                                                     "reset-hang",         "slow-load"};

}  // namespace

absl::StatusOr<Fault> ParseFault(std::string_view name, std::initializer_list<Fault> lacks) {
  std::vector<std::string_view> known;
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (std::ranges::count(lacks, static_cast<Fault>(i)) > 0) continue;
    if (kNames[i] == name) return static_cast<Fault>(i);
    known.push_back(kNames[i]);
  }
  return Unimplemented("there is no fault ", Quoted(name), ". This driver has ",
                       absl::StrJoin(known, ", "), ".");
}

absl::Status FaultSchedule::Arm(Fault fault, uint32_t after_jobs) {
  if (armed_.size() == kMaxArmed) return Invalid(kMaxArmed, " faults are armed already");
  armed_.push_back({fault, after_jobs});
  return absl::OkStatus();
}

std::optional<Fault> FaultSchedule::Take(std::initializer_list<Fault> kinds) {
  const auto due = std::ranges::find_if(armed_, [&](const Armed& armed) {
    return armed.jobs_left == 0 && std::ranges::count(kinds, armed.fault) > 0;
  });
  if (due == armed_.end()) return std::nullopt;
  const Fault fault = due->fault;
  armed_.erase(due);
  return fault;
}

void FaultSchedule::CountJob() {
  for (Armed& armed : armed_) armed.jobs_left -= armed.jobs_left > 0 ? 1 : 0;
  if (period_ == 0 || random_() % period_ != 0) return;
  const auto fault = static_cast<Fault>(random_() % static_cast<int>(Fault::kSilentCorruption));
  // Some kinds wait for an allocation or a reset, and must not pile up meanwhile.
  if (std::ranges::count(armed_, fault, &Armed::fault) == 0) armed_.push_back({fault, 0});
}

}  // namespace berth
