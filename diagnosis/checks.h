// The checks of a diagnosis. bench.h says what their errors mean.

#ifndef BERTH_DIAGNOSIS_CHECKS_H_
#define BERTH_DIAGNOSIS_CHECKS_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "calbin/calbin.h"
#include "diagnosis/bench.h"

namespace berth {

// A check gives a summary of what it found right. Before each step, it sets `part` to what would be
// to blame if that step failed.
using Finding = absl::StatusOr<std::string>;

// In memory_checks.cc.
// Writes patterns to memory, and reads them back.
Finding CheckMemory(const Bench& bench, std::string& part);
// Sends data to the chip and back in a job.
Finding CheckTransfers(const Bench& bench, std::string& part);

// In op_checks.cc.
// Runs random commands of each op and type that the chip takes, against the reference kernels.
Finding CheckOps(const Bench& bench, std::string& part);
// Runs a collective with each of the peers.
Finding CheckLinks(const Bench& bench, std::string& part);

// In golden_checks.cc.
// Runs the calbin's own golden.
Finding CheckGolden(const Bench& bench, const std::shared_ptr<const Calbin>& calbin);
// Fills the whole context of a small f32 decoder, across its KV pages, against the reference
// kernels.
Finding CheckLongGolden(const Bench& bench, const std::shared_ptr<const Calbin>& calbin);

}  // namespace berth

#endif  // BERTH_DIAGNOSIS_CHECKS_H_
