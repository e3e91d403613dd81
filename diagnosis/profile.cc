#include "diagnosis/profile.h"

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "base/utf8.h"
#include "calbin/conversions.h"
#include "calbin/state_groups.h"
#include "diagnosis/rates.h"
#include "executor/single_commands.h"
#include "executor/time_histogram.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kRuns = 5;
constexpr auto kPatience = std::chrono::minutes(2);
// As many as WorkOf() will accept. A profile's own page ids are all valid.
constexpr size_t kAnyPageCount = INT32_MAX;

// The lanes of a decode step have `context_tokens` before them, and a prefill starts its sequence.
std::string DecoderInputOf(const manifest::Manifest& manifest, const DecoderProgram& program,
                           uint32_t context_tokens, uint32_t kv_pages) {
  const manifest::Decoder& decoder = manifest.decoder();
  const uint32_t count = std::min(program.shape().tokens, decoder.context_length());
  const uint32_t first = count > 1 ? 0 : std::min(context_tokens, decoder.context_length() - 1);
  std::vector<int32_t> tokens(size_t{count} * program.shape().lanes);
  for (size_t i = 0; i < tokens.size(); ++i)
    tokens[i] = static_cast<int32_t>((i + 1) * 101 % decoder.vocabulary_size());
  std::deque<FixedTables> tables;
  std::vector<LaneInput> lanes;
  for (size_t lane = 0; lane < program.shape().lanes; ++lane) {
    lanes.push_back(tables.emplace_back(manifest, kv_pages, first + count, lane)
                        .Lane(std::span(tokens).subspan(lane * count, count), first));
  }
  std::string input(manifest.programs(program.index()).input_bytes(), '\0');
  program.WriteInput(lanes, AsMutableBytes(input));
  return input;
}

std::set<int> DefaultPrograms(const manifest::Manifest& manifest) {
  std::set<int> programs;
  if (!manifest.has_decoder()) {
    for (const manifest::GoldenStep& step : manifest.golden())
      programs.insert(static_cast<int>(step.program()));
    return programs;
  }
  std::map<std::pair<uint32_t, uint32_t>, int> by_shape;
  for (int i = 0; i < manifest.programs_size(); ++i) {
    const DecoderShape shape = DecoderProgram::Find(manifest, i)->shape();
    by_shape[{shape.tokens, shape.lanes}] = i;
  }
  return {by_shape.begin()->second, by_shape.rbegin()->second};
}

absl::StatusOr<std::set<int>> NamedPrograms(const manifest::Manifest& manifest,
                                            const std::vector<std::string>& names) {
  const auto& all = manifest.programs();
  std::set<int> programs;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(all, name, &manifest::Program::name);
    if (found == all.end()) {
      const auto add = [](std::string* out, const auto& one) { *out += Printable(one.name()); };
      return Invalid("the model has no program ", Quoted(name), ". It has ",
                     absl::StrJoin(all, ", ", add));
    }
    programs.insert(static_cast<int>(found - all.begin()));
  }
  return programs;
}

// The choices of experts stay on the chip. This takes them to be spread evenly.
void SpreadChoices(const Command& command, const Regions& regions) {
  const berth_operand& choices = command.operands[BERTH_EXPERT_CHOICES];
  const size_t experts = command.dimension(BERTH_EXPERT_WEIGHT, 0);
  for (size_t i = 0; i < ElementCount(choices.tensor); ++i)
    regions.Find<float>(choices)[i] = static_cast<float>(i % experts);
}

std::vector<Profile::Command> CommandsOf(const ResidentModel& model, std::string input,
                                         std::span<const StreamTimes> streams) {
  const manifest::Manifest& manifest = model.calbin().manifest();
  std::vector<Profile::Command> commands;
  std::vector<std::byte> workspace;
  std::vector<std::byte> output;
  for (const auto& [position, chip, times] : streams) {
    const manifest::Program& program = manifest.programs(position.program);
    workspace.resize(
        std::max<size_t>(workspace.size(), manifest.chips(chip).reservations().workspace_bytes()));
    output.resize(std::max<size_t>(output.size(), program.output_bytes()));
    const Regions regions = {workspace.data(), AsMutableBytes(input).data(), output.data()};
    for (size_t i = 0; const manifest::Command& stored :
                       program.segments(position.segment).streams(chip).commands()) {
      Command command = FromManifest(stored);
      if (IsExpertOp(command.op)) {
        command.operands[BERTH_EXPERT_SLOTS] = {};
        SpreadChoices(command, regions);
      }
      AssumeIndices(command, regions);
      const auto layer = static_cast<int>(stored.layer());
      commands.push_back({.chip = model.chips()[chip].chip.id,
                          .layer = layer > 0 ? manifest.layers(layer - 1) : "",
                          .op = berth_find_op(command.op)->name,
                          .type = KernelType(command),
                          .time = std::chrono::nanoseconds(times[i++]),
                          .work = WorkOf(command, regions, kAnyPageCount)});
    }
  }
  return commands;
}

// Without a `timer`, the job gets no commands.
std::optional<JobFailure> TimeJob(ResidentModel& model, const ProfiledJob& job,
                                  std::optional<JobSlot::Timer> timer,
                                  std::chrono::milliseconds watchdog, Profile::Job& best) {
  JobSlot& slot = model.slot(0);
  best = {model.calbin().manifest().programs(job.program).name(), Duration::max()};
  std::vector<StreamTimes> best_streams;
  for (int run = 0; run < kRuns; ++run) {
    std::vector<StreamTimes> streams;
    std::ranges::copy(AsBytes(job.input), slot.Prepare(job.program).begin());
    if (timer) slot.TimeCommands(*timer, streams);
    const Time start = Clock::now();
    slot.Submit();
    while (!slot.Await(watchdog)) {
    }
    if (slot.failure()) return slot.failure();
    if (slot.ended() - start >= best.time) continue;
    best.time = slot.ended() - start;
    best_streams = std::move(streams);
  }
  best.commands = CommandsOf(model, job.input, best_streams);
  return std::nullopt;
}

// Loads a calbin, and times its jobs.
absl::StatusOr<Profile> Run(const std::shared_ptr<const Calbin>& calbin,
                            std::span<const Chip> chips, std::span<const ProfiledJob> jobs,
                            uint32_t kv_pages, std::optional<JobSlot::Timer> timer) {
  BERTH_ASSIGN_OR_RETURN(const auto model, ResidentModel::LoadAlone(calbin, chips, kv_pages));
  Profile profile;
  for (const ProfiledJob& job : jobs) {
    const auto failure = TimeJob(*model, job, timer, kPatience, profile.jobs.emplace_back());
    if (failure) return model->GiveUp(*failure);
  }
  return profile;
}

}  // namespace

absl::StatusOr<std::vector<ProfiledJob>> ChooseJobs(const manifest::Manifest& manifest,
                                                    const ProfileRequest& request,
                                                    uint32_t kv_pages) {
  if (!manifest.native_driver().empty())
    return Unimplemented("a native program has no commands to time");
  BERTH_ASSIGN_OR_RETURN(const std::set<int> named, NamedPrograms(manifest, request.programs));
  std::vector<ProfiledJob> jobs;
  for (const int index : named.empty() ? DefaultPrograms(manifest) : named) {
    if (manifest.has_decoder()) {
      jobs.push_back({index, DecoderInputOf(manifest, *DecoderProgram::Find(manifest, index),
                                            request.context_tokens, kv_pages)});
      continue;
    }
    const auto step = std::ranges::find(manifest.golden(), index, &manifest::GoldenStep::program);
    if (step == manifest.golden().end()) {
      return Invalid("the golden has no input for ", Quoted(manifest.programs(index).name()),
                     ". Compile the model for that shape alone to profile it.");
    }
    jobs.push_back({index, step->input()});
  }
  return jobs;
}

std::optional<JobFailure> TimeJobs(ResidentModel& model, std::span<const ProfiledJob> jobs,
                                   std::chrono::milliseconds watchdog, Profile& profile) {
  for (const ProfiledJob& job : jobs) {
    if (auto failure =
            TimeJob(model, job, JobSlot::Timer::kDriver, watchdog, profile.jobs.emplace_back()))
      return failure;
  }
  return std::nullopt;
}

absl::Status MeasurePeaks(const Bench& bench, Profile& profile) {
  const auto raise = [](double& peak, double amount, Duration time) {
    if (time > Duration()) peak = std::max(peak, amount / ToSeconds(time));
  };
  for (const Profile::Job& job : profile.jobs) {
    for (const Profile::Command& command : job.commands) {
      if (command.work.operations > 0)
        raise(profile.peak_operations[command.type], command.work.operations, command.time);
      // Less than this may have come from a cache.
      if (command.work.bytes > kPeakBytes / 8.0)
        raise(profile.peak_bytes, command.work.bytes, command.time);
    }
  }
  const auto try_matmul = [&](const MatmulShape& shape, double amount, double& peak) {
    const absl::StatusOr<Duration> time = TimeMatmul(bench, shape);
    if (time.ok()) raise(peak, amount, *time);
    return CannotRun(time.status()) ? absl::OkStatus() : time.status();
  };
  for (auto& [type, peak] : profile.peak_operations) {
    if (std::ranges::count(KernelTypesOf(BERTH_OP_MATMUL), type) == 0) continue;
    BERTH_RETURN_IF_ERROR(try_matmul({type, 256, 1024, 1024}, 2.0 * 256 * 1024 * 1024, peak));
  }
  return try_matmul({BERTH_TYPE_F32, 1, 16384, 2048}, 4.0 * 16384 * 2048, profile.peak_bytes);
}

absl::StatusOr<Profile> ProfileCalbin(const std::shared_ptr<const Calbin>& calbin,
                                      std::span<const Chip> chips, const ProfileRequest& request) {
  const manifest::Manifest& manifest = calbin->manifest();
  uint32_t kv_pages = 1;
  for (int i = 0; manifest.has_decoder() && i < manifest.programs_size(); ++i) {
    const DecoderShape shape = DecoderProgram::Find(manifest, i)->shape();
    const uint32_t before =
        shape.tokens > 1 ? 0
                         : std::min(request.context_tokens, manifest.decoder().context_length());
    kv_pages = std::max(kv_pages, shape.lanes * DivideRoundingUp(before + shape.tokens,
                                                                 manifest.decoder().page_length()));
  }
  BERTH_ASSIGN_OR_RETURN(const auto jobs, ChooseJobs(manifest, request, kv_pages));
  absl::StatusOr<Profile> profile = Run(calbin, chips, jobs, kv_pages, JobSlot::Timer::kDriver);
  if (absl::IsUnimplemented(profile.status())) {
    manifest::Manifest split = manifest;
    for (const ProfiledJob& job : jobs)
      *split.mutable_programs(job.program) =
          WithOneCommandInEachSegment(manifest.programs(job.program));
    BERTH_ASSIGN_OR_RETURN(const Profile whole, Run(calbin, chips, jobs, kv_pages, std::nullopt));
    BERTH_ASSIGN_OR_RETURN(
        profile, Run(calbin->With(split), chips, jobs, kv_pages, JobSlot::Timer::kSegments));
    profile->is_timed_by_driver = false;
    for (size_t i = 0; i < jobs.size(); ++i) profile->jobs[i].time = whole.jobs[i].time;
  }
  BERTH_RETURN_IF_ERROR(profile.status());
  AbandonedJobs abandoned;
  const uint64_t room = std::min(kPeakBytes, chips[0].info().memory_bytes / 2);
  if (const absl::Status status = MeasurePeaks({chips[0], room, &abandoned, kPatience}, *profile);
      !status.ok()) {
    chips[0].driver->Close();
    return status;
  }
  return profile;
}

}  // namespace berth
