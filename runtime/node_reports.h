// Makes the reports of reports.h. None of these waits for a sick driver.

#ifndef BERTH_RUNTIME_NODE_REPORTS_H_
#define BERTH_RUNTIME_NODE_REPORTS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/controller.h"
#include "runtime/reports.h"

namespace berth {

std::vector<ModelReport> ReportModels(const Controller& controller);
absl::StatusOr<ModelReport> ReportModel(const Controller& controller, const std::string& name,
                                        const Scope& scope);
std::vector<ChipReport> ReportChips(Controller& controller);
std::vector<VirtualDevice> ReportVirtualDevices(const Controller& controller);

}  // namespace berth

#endif  // BERTH_RUNTIME_NODE_REPORTS_H_
