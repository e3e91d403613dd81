// Turns the records of jobs into a model's counters.

#ifndef BERTH_RUNTIME_JOB_ACCOUNTING_H_
#define BERTH_RUNTIME_JOB_ACCOUNTING_H_

#include <vector>

#include "executor/pipeline.h"
#include "runtime/reports.h"

namespace berth {

// All at zero.
std::vector<ProgramCounters> CountersFor(const manifest::Manifest& manifest);

// It allocates nothing.
void CountJob(const JobRecord& record, ModelCounters& counters);

// These add one replica's figures to its model's.
void AddCounters(const ModelCounters& part, ModelCounters& sum);
void AddLoad(const Executor::Load& part, Executor::Load& sum);

}  // namespace berth

#endif  // BERTH_RUNTIME_JOB_ACCOUNTING_H_
