#include "runtime/job_accounting.h"

#include <algorithm>

#include "calbin/conversions.h"
#include "calbin/decoder.h"

namespace berth {

void CountJob(const JobRecord& record, ModelCounters& counters) {
  const Completion& times = record.times;
  if (!times.status.ok()) {
    ++counters.failed_jobs;
    return;
  }
  const Scheduler::Job& job = record.job;
  const bool decodes = job.phase == Scheduler::Job::Phase::kDecode;
  (decodes ? counters.decoded_tokens : counters.prefilled_tokens) += job.tokens;

  const double seconds = ToSeconds(record.completed - record.submitted);
  ProgramCounters& program = counters.programs[job.program];
  ++program.jobs;
  program.lanes_used += job.lanes;
  program.times.Add(record.completed - record.submitted);

  StageSeconds& stages = counters.stages;
  stages.waiting += std::max(ToSeconds(record.submitted - job.ready), 0.0);
  stages.queued +=
      std::max(seconds - ToSeconds(times.upload + times.compute + times.download), 0.0);
  stages.uploading += ToSeconds(times.upload);
  stages.computing += ToSeconds(times.compute);
  stages.downloading += ToSeconds(times.download);
  stages.sampling += ToSeconds(record.delivered - record.completed);
  counters.overlap_seconds += ToSeconds(record.overlap);
  counters.modelled_seconds += ToSeconds(times.modelled);
}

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

}  // namespace berth
