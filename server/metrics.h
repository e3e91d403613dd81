#ifndef BERTH_SERVER_METRICS_H_
#define BERTH_SERVER_METRICS_H_

#include <string>

#include "runtime/runtime.h"
#include "server/access/call_log.h"

namespace berth {

// The node's metrics, in Prometheus's text format.
std::string FormatMetrics(const Runtime& runtime, const CallLog& calls);

}  // namespace berth

#endif  // BERTH_SERVER_METRICS_H_
