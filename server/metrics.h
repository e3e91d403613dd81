#ifndef BERTH_SERVER_METRICS_H_
#define BERTH_SERVER_METRICS_H_

#include <prometheus/metric_family.h>

#include <string>
#include <vector>

#include "runtime/runtime.h"
#include "server/access/call_log.h"

namespace berth {

// All that one scrape reads.
struct NodeFigures {
  CallLog::Counts calls;
  uint64_t dropped_log_lines = 0;
  std::vector<DeviceReport> devices;
  std::vector<ChipReport> chips;
  std::vector<ModelReport> models;
  std::vector<VirtualDevice> virtual_devices;
  std::vector<TimelineEntry> recent_jobs;
};

// Each metric has its help text here, and docs/metrics.md is generated from those.
std::vector<prometheus::MetricFamily> MetricsOf(const NodeFigures& node);

// The node's metrics, in Prometheus's text format.
std::string FormatMetrics(const Runtime& runtime, const CallLog& calls);

}  // namespace berth

#endif  // BERTH_SERVER_METRICS_H_
