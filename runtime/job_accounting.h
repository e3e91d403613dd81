// Turns the records of jobs into a model's counters, the timeline and events.

#ifndef BERTH_RUNTIME_JOB_ACCOUNTING_H_
#define BERTH_RUNTIME_JOB_ACCOUNTING_H_

#include <memory>
#include <vector>

#include "runtime/node.h"

namespace berth {

// All at zero.
std::vector<ProgramCounters> CountersFor(const manifest::Manifest& manifest);

// For the chips that the deployment is on now.
std::shared_ptr<const Track> TrackOf(const Deployment& deployment);

// Takes `mutex`. For a job that succeeded, it allocates nothing.
void RecordJob(Node& node, Deployment& deployment, const JobRecord& record);

}  // namespace berth

#endif  // BERTH_RUNTIME_JOB_ACCOUNTING_H_
