#ifndef BERTH_SERVER_METRICS_H_
#define BERTH_SERVER_METRICS_H_

#include <string>

#include "runtime/runtime.h"

namespace berth {

// The node's metrics, in Prometheus's text format.
std::string FormatMetrics(const Runtime& runtime);

}  // namespace berth

#endif  // BERTH_SERVER_METRICS_H_
