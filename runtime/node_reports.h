// Snapshots of a node. They take its `mutex` briefly, and never its `control`.

#ifndef BERTH_RUNTIME_NODE_REPORTS_H_
#define BERTH_RUNTIME_NODE_REPORTS_H_

#include <vector>

#include "runtime/node.h"
#include "runtime/reports.h"

namespace berth {

std::vector<ModelReport> ReportModels(const Node& node);
std::vector<ChipReport> ReportChips(const Node& node);
std::vector<VirtualDevice> ReportVirtualDevices(const Node& node);

}  // namespace berth

#endif  // BERTH_RUNTIME_NODE_REPORTS_H_
