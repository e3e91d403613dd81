#include "runtime/job_accounting.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "calbin/conversions.h"
#include "calbin/decoder.h"

namespace berth {
namespace {

double Seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

void Count(const JobRecord& record, ModelCounters& counters) {
  const Completion& times = record.times;
  if (!times.status.ok()) {
    ++counters.failed_jobs;
    return;
  }
  const Scheduler::Job& job = record.job;
  const bool decodes = job.phase == Scheduler::Job::Phase::kDecode;
  (decodes ? counters.decoded_tokens : counters.prefilled_tokens) += job.tokens;

  const double seconds = Seconds(record.completed - record.submitted);
  ProgramCounters& program = counters.programs[job.program];
  ++program.jobs;
  program.lanes_used += job.lanes;
  ++program.times
        .counts[std::ranges::lower_bound(JobTimes::kBounds, seconds) - JobTimes::kBounds.begin()];
  program.times.seconds += seconds;

  StageSeconds& stages = counters.stages;
  stages.waiting += std::max(Seconds(record.submitted - job.ready), 0.0);
  stages.queued += std::max(seconds - Seconds(times.upload + times.compute + times.download), 0.0);
  stages.uploading += Seconds(times.upload);
  stages.computing += Seconds(times.compute);
  stages.downloading += Seconds(times.download);
  stages.sampling += Seconds(record.delivered - record.completed);
  counters.overlap_seconds += Seconds(record.overlap);
  counters.modelled_seconds += Seconds(times.modelled);
}

}  // namespace

std::vector<ProgramCounters> CountersFor(const manifest::Manifest& manifest) {
  std::vector<ProgramCounters> counters;
  for (int i = 0; i < manifest.programs_size(); ++i) {
    const manifest::Program& program = manifest.programs(i);
    counters.push_back({.name = program.name(), .phase = "tensors", .lanes = LanesOf(program)});
    if (!manifest.has_decoder()) continue;
    const DecoderShape shape = DecoderProgram::Find(manifest, i)->shape();
    counters.back().phase = shape.tokens == 1 ? "decode" : "prefill";
    counters.back().lanes = shape.lanes;
  }
  return counters;
}

std::shared_ptr<const Track> TrackOf(const Deployment& deployment) {
  Track track = {deployment.request.name, absl::StrJoin(deployment.last_chips, ","),
                 deployment.request.assist_chip};
  for (const manifest::Program& program : deployment.interface->calbin()->manifest().programs()) {
    track.programs.push_back(program.name());
  }
  return std::make_shared<const Track>(std::move(track));
}

void RecordJob(Node& node, Deployment& deployment, const JobRecord& record) {
  TimelineEntry entry = {.record = record};
  {
    const std::lock_guard lock(node.mutex);
    Count(record, deployment.counters);
    entry.track = deployment.track;
  }
  node.timeline.Add(std::move(entry));
  if (!record.times.status.ok() && !absl::IsAborted(record.times.status)) {
    node.events.Warn("job_failed", deployment.request.name, record.times.status.message());
  }
}

}  // namespace berth
