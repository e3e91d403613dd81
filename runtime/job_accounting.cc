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

void AddCounters(const ModelCounters& part, ModelCounters& sum) {
  using C = ModelCounters;
  for (const auto count : {&C::requests, &C::refused_requests, &C::prefilled_tokens,
                           &C::decoded_tokens, &C::failed_jobs})
    sum.*count += part.*count;
  sum.overlap_seconds += part.overlap_seconds;
  sum.modelled_seconds += part.modelled_seconds;
  using S = StageSeconds;
  for (const auto stage :
       {&S::waiting, &S::queued, &S::uploading, &S::computing, &S::downloading, &S::sampling})
    sum.stages.*stage += part.stages.*stage;
  for (const ProgramCounters& program : part.programs) {
    const auto same = std::ranges::find(sum.programs, program.name, &ProgramCounters::name);
    if (same == sum.programs.end()) {
      sum.programs.push_back(program);
      continue;
    }
    same->jobs += program.jobs;
    same->lanes_used += program.lanes_used;
    same->times.Merge(program.times);
  }
}

void AddLoad(const Executor::Load& part, Executor::Load& sum) {
  using L = Executor::Load;
  for (const auto count : std::initializer_list<size_t L::*>{
           &L::waiting, &L::running, &L::held, &L::short_prefills, &L::long_prefills, &L::decodes,
           &L::kv_pages_used, &L::kv_pages_cached, &L::jobs_in_flight, &L::job_slots})
    sum.*count += part.*count;
  for (const auto count : std::initializer_list<uint64_t L::*>{
           &L::admissions, &L::preemptions, &L::reused_tokens, &L::drafted_tokens,
           &L::accepted_tokens, &L::dropped, &L::probes})
    sum.*count += part.*count;
  sum.admission_wait += part.admission_wait;
  sum.probe_time += part.probe_time;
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
