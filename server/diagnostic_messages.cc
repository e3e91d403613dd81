#include "server/diagnostic_messages.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "base/utf8.h"
#include "calbin/conversions.h"
#include "executor/time_histogram.h"
#include "kernels/tensor.h"
#include "server/access/access_log.h"

namespace berth {
namespace {

using Commands = std::vector<const Profile::Command*>;

std::string OpOf(const Profile::Command& command) {
  return absl::StrCat(command.op, " ", FindElementType(command.type)->name);
}
std::string LayerOf(const Profile::Command& command) { return Printable(command.layer); }
std::string ChipOf(const Profile::Command& command) { return command.chip; }

using Key = std::string (*)(const Profile::Command&);

v1::Profile::Row Sum(const Commands& commands, const Profile& profile) {
  const auto shared = [&](Key key) {
    const auto is_alike = [&](const auto* other) { return key(*other) == key(*commands[0]); };
    return !commands.empty() && std::ranges::all_of(commands, is_alike) ? key(*commands[0]) : "";
  };
  v1::Profile::Row row;
  row.set_chip(shared(ChipOf));
  row.set_layer(shared(LayerOf));
  row.set_op(shared(OpOf));
  row.set_commands(commands.size());
  double seconds_at_peak = 0;
  for (const Profile::Command* command : commands) {
    row.set_seconds(row.seconds() + ToSeconds(command->time));
    row.set_operations(row.operations() + command->work.operations);
    row.set_bytes(row.bytes() + command->work.bytes);
    const auto peak = profile.peak_operations.find(command->type);
    if (peak != profile.peak_operations.end() && peak->second > 0)
      seconds_at_peak += command->work.operations / peak->second;
  }
  if (row.seconds() == 0) return row;
  row.set_arithmetic_share(seconds_at_peak / row.seconds());
  if (profile.peak_bytes > 0)
    row.set_bandwidth_share(row.bytes() / profile.peak_bytes / row.seconds());
  return row;
}

void SumBy(Key key, const Commands& commands, const Profile& profile,
           google::protobuf::RepeatedPtrField<v1::Profile::Row>& rows) {
  std::map<std::string, Commands> groups;
  for (const Profile::Command* command : commands) groups[key(*command)].push_back(command);
  for (const auto& [name, group] : groups) rows.Add(Sum(group, profile));
  std::ranges::stable_sort(rows, std::greater(), &v1::Profile::Row::seconds);
}

}  // namespace

v1::Profile ToApi(const Profile& profile) {
  v1::Profile result;
  result.set_timed_by_driver(profile.is_timed_by_driver);
  result.set_peak_bytes_per_s(profile.peak_bytes);
  for (const auto& [type, peak] : profile.peak_operations)
    (*result.mutable_peak_operations_per_s())[FindElementType(type)->name] = peak;
  for (const Profile::Job& job : profile.jobs) {
    v1::Profile::Job& added = *result.add_jobs();
    added.set_program(Printable(job.program));
    added.set_seconds(ToSeconds(job.time));
    Commands commands;
    for (const Profile::Command& command : job.commands)
      *added.add_commands() = Sum({commands.emplace_back(&command)}, profile);
    *added.mutable_total() = Sum(commands, profile);
    SumBy(OpOf, commands, profile, *added.mutable_ops());
    SumBy(LayerOf, commands, profile, *added.mutable_layers());
  }
  return result;
}

v1::SupportDetails::FailedJob ToApi(const FailedJob& job) {
  v1::SupportDetails::FailedJob result;
  result.set_time(FormatTime(job.time));
  result.set_model(job.model);
  result.set_digest(job.digest);
  result.set_program(Printable(job.program.name()));
  result.set_golden(job.is_golden);
  result.set_error(Printable(job.error));
  result.mutable_chips()->Add(job.chips.begin(), job.chips.end());
  for (int index = 0; const manifest::Segment& segment : job.program.segments()) {
    for (int chip = 0; const manifest::Stream& stream : segment.streams()) {
      const std::string place = absl::StrCat("segment ", index, " chip ", chip++, ": ");
      if (stream.has_native_section()) result.add_commands(place + "a native binary");
      for (const manifest::Command& command : stream.commands())
        result.add_commands(place + Disassemble(FromManifest(command)));
    }
    ++index;
  }
  return result;
}

v1::Diagnosis ToApi(const Diagnosis& diagnosis) {
  constexpr std::array kVerdicts = {v1::Diagnosis::PASSED, v1::Diagnosis::UNKNOWN,
                                    v1::Diagnosis::DEGRADED, v1::Diagnosis::FAILED};
  constexpr std::array kResults = {"passed", "skipped", "slow", "failed"};
  v1::Diagnosis result;
  result.set_chip(diagnosis.chip);
  result.set_level(diagnosis.level == DiagnosisLevel::kLong ? v1::Diagnosis::LONG
                                                            : v1::Diagnosis::QUICK);
  result.set_verdict(kVerdicts[static_cast<size_t>(diagnosis.verdict)]);
  result.set_failing_part(diagnosis.failing_part);
  result.set_cause(Printable(diagnosis.cause.message()));
  result.set_action(diagnosis.action);
  for (const Diagnosis::Check& check : diagnosis.checks) {
    v1::Diagnosis::Check& added = *result.add_checks();
    added.set_name(check.name);
    added.set_result(kResults[static_cast<size_t>(check.result)]);
    added.set_detail(Printable(check.detail));
    added.set_seconds(ToSeconds(check.time));
  }
  result.mutable_rates()->insert(diagnosis.rates.begin(), diagnosis.rates.end());
  return result;
}

}  // namespace berth
