// Keeps the table of docs/metrics.md equal to what a scrape gives.

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/generated_page.h"
#include "server/metrics.h"

namespace berth {
namespace {

// It has everything that any metric depends on.
NodeFigures SampleNode() {
  return {.devices = {{}},
          .chips = {{.labels = {{"pod", "team/pod"}}, .temperature_celsius = 1}},
          .models = {{.counters = {.programs = {{}}},
                      .expert_budget_bytes = 1,
                      .experts = {.uses = {0}, .layer_sizes = {1}},
                      .assist_chip = "helper"}},
          .virtual_devices = {{}},
          .recent_jobs = {{}}};
}

std::string Table() {
  std::vector<prometheus::MetricFamily> metrics = MetricsOf(SampleNode());
  std::ranges::sort(metrics, {}, &prometheus::MetricFamily::name);
  std::string table = "\n| Metric | Labels | Meaning |\n|---|---|---|\n";
  for (const prometheus::MetricFamily& metric : metrics) {
    const std::string labels = absl::StrJoin(
        metric.metric[0].label, ", ",
        [](std::string* out, const auto& label) { absl::StrAppend(out, "`", label.name, "`"); });
    absl::StrAppend(&table, "| `", metric.name, "` | ", labels, " | ",
                    metric.type == prometheus::MetricType::Histogram ? "A histogram. " : "",
                    metric.help, " |\n");
  }
  return table;
}

}  // namespace
}  // namespace berth

int main() {
  return berth::GeneratedPage{"docs/metrics.md", "server/metrics.cc", "//server:metric_docs_test"}
      .Synchronize(berth::Table());
}
