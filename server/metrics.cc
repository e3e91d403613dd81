#include "server/metrics.h"

#include <prometheus/text_serializer.h>

#include <algorithm>
#include <limits>
#include <map>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/percentile.h"
#include "base/status.h"
#include "base/utf8.h"
#include "base/version.h"

namespace berth {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricFamily;
using prometheus::MetricType;
using MetricLabels = std::vector<ClientMetric::Label>;

MetricLabels With(MetricLabels labels, std::string name, std::string_view value) {
  labels.push_back({std::move(name), std::string(value)});
  return labels;
}

// One scrape.
class Families {
 public:
  // A name that ends in _total is a counter.
  template <typename Number>
  void Add(std::string_view name, std::string_view help, const MetricLabels& labels, Number value) {
    ClientMetric& metric = Start(
        name, help, name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge, labels);
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
  }

  // One series for each state up to `last`, of which the present one is 1.
  template <typename State>
  void AddState(std::string_view name, std::string_view help, const MetricLabels& labels,
                State present, State last) {
    for (int state = 0; state <= static_cast<int>(last); ++state) {
      Add(name, help, With(labels, "state", NameOf(static_cast<State>(state))),
          state == static_cast<int>(present) ? 1 : 0);
    }
  }

  void AddTimes(std::string_view name, std::string_view help, const MetricLabels& labels,
                const TimeHistogram& times) {
    ClientMetric::Histogram& histogram = Start(name, help, MetricType::Histogram, labels).histogram;
    histogram.sample_sum = times.seconds;
    for (size_t i = 0; i < times.counts.size(); ++i) {
      histogram.sample_count += times.counts[i];
      histogram.bucket.push_back(
          {histogram.sample_count, i < TimeHistogram::kBounds.size()
                                       ? TimeHistogram::kBounds[i]
                                       : std::numeric_limits<double>::infinity()});
    }
  }

  std::vector<MetricFamily> Finish() && { return std::move(families_); }

 private:
  ClientMetric& Start(std::string_view name, std::string_view help, MetricType type,
                      const MetricLabels& labels) {
    const std::string full = absl::StrCat("berth_", name);
    auto family = std::ranges::find(families_, full, &MetricFamily::name);
    if (family == families_.end())
      family = families_.insert(family, {full, std::string(help), type});
    return family->metric.emplace_back(ClientMetric{.label = labels});
  }

  std::vector<MetricFamily> families_;
};

void AddChip(const ChipReport& chip, Families& out) {
  const MetricLabels labels = {{"chip", chip.id}, {"reset_domain", chip.reset_domain}};
  out.AddState("chip_state", "1 for the chip's present state.", labels, chip.state,
               ChipState::kAbsent);
  const std::string pod = chip.labels.contains("pod") ? chip.labels.at("pod") : "";
  if (const size_t slash = pod.find('/'); slash != std::string::npos) {
    out.Add("chip_pod_info", "The Kubernetes pod that has the chip.",
            With(With(labels, "namespace", pod.substr(0, slash)), "pod", pod.substr(slash + 1)), 1);
  }
  out.Add("chip_memory_bytes", "The chip's memory.", labels, chip.memory_bytes);
  out.Add("chip_memory_used_bytes", "The chip's memory that is allocated.", labels,
          chip.memory_used_bytes);
  out.Add("chip_jobs_in_flight", "Jobs submitted and not completed.", labels, chip.jobs_in_flight);
  out.Add("chip_busy_seconds_total",
          "Time with a request's job in flight. Its rate is the utilisation.", labels,
          ToSeconds(chip.busy_time));
  out.Add("chip_jobs_completed_total", "Jobs that succeeded.", labels, chip.jobs_completed);
  out.Add("chip_jobs_failed_total", "Jobs that failed or were aborted.", labels, chip.jobs_failed);
  out.Add("chip_resets_total", "Resets that reached the chip.", labels, chip.resets);
  out.Add("chip_recoveries_left", "Recoveries left in the budget of the chip's reset domain.",
          labels, chip.recoveries_left);
  out.Add("chip_faults_total", "Faults that quarantined the chip.", labels, chip.faults);
  out.Add("chip_link_bytes_total", "What the chip has sent to other chips.", labels,
          chip.link_bytes);
  out.Add("chip_link_seconds_total",
          "Time spent sending to other chips. On the simulator, it is modelled.", labels,
          static_cast<double>(chip.link_ns) / 1e9);
  out.Add("chip_submissions_total", "Submissions to the hardware's queue.", labels,
          chip.submissions);
  out.Add("chip_kernels_total", "Kernels, as the device has counted them.", labels,
          chip.kernels_run);
  for (const auto& [kind, count] : {std::pair("corrected", chip.corrected_memory_errors),
                                    std::pair("uncorrected", chip.uncorrected_memory_errors)})
    out.Add("chip_memory_errors_total", "Errors that ECC has found, if the driver can tell.",
            With(labels, "kind", kind), count);
  if (chip.temperature_celsius > 0)
    out.Add("chip_temperature_celsius", "The chip's temperature, if the driver can tell.", labels,
            chip.temperature_celsius);
}

void AddExperts(const MetricLabels& labels, const ModelReport& model, Families& out) {
  const ExpertCounters& experts = model.experts;
  out.Add("expert_budget_bytes",
          "The most that the experts may take. Only a model with a budget has expert metrics.",
          labels, model.expert_budget_bytes);
  out.Add("expert_resident_bytes", "What the experts' slots take.", labels, experts.resident_bytes);
  out.Add("expert_pinned", "Experts that are never evicted.", labels, experts.pinned);
  out.Add("expert_hits_total", "Experts that a job found on the chip.", labels, experts.hits);
  out.Add("expert_misses_total", "Experts that a job had to read from the calbin.", labels,
          experts.misses);
  auto uses = experts.uses.begin();
  for (size_t layer = 0; layer < experts.layer_sizes.size(); ++layer) {
    for (uint32_t expert = 0; expert < experts.layer_sizes[layer]; ++expert) {
      out.Add("expert_uses_total", "The rows that have chosen an expert.",
              With(With(labels, "layer", absl::StrCat(layer)), "expert", absl::StrCat(expert)),
              *uses++);
    }
  }
}

void AddAssist(const MetricLabels& labels, const AssistCounters& assist, Families& out) {
  out.Add("assist_percent", "The helper's share, or 0 while it is not used.", labels,
          assist.percent);
  out.Add("assist_chunks_total", "Chunks of prompts that the helper has worked on.", labels,
          assist.chunks);
  out.Add("assist_failed_chunks_total", "Chunks that were run again without the helper.", labels,
          assist.failed_chunks);
}

void AddQueues(const MetricLabels& labels, const Executor::Load& load, Families& out) {
  for (const auto& [queue, depth] :
       {std::pair("admission", load.waiting), std::pair("short_prefill", load.short_prefills),
        std::pair("long_prefill", load.long_prefills), std::pair("decode", load.decodes)}) {
    out.Add("model_queue_depth", "Requests that wait for a job.", With(labels, "queue", queue),
            depth);
  }
  out.Add("model_requests_running", "Requests that have been admitted.", labels,
          load.running + load.held);
  out.Add("model_requests_dropped_total", "Requests that were cancelled or ran out of time.",
          labels, load.dropped);
  out.Add("model_admissions_total", "Admissions, those for replays included.", labels,
          load.admissions);
  out.Add("model_admission_wait_seconds_total",
          "How long admitted requests had waited, for KV room or a job.", labels,
          std::chrono::duration<double>(load.admission_wait).count());
  out.Add("model_preemptions_total", "Sequences that gave up their KV, to be replayed.", labels,
          load.preemptions);
  out.Add("model_tokens_reused_total", "Tokens found in KV pages, and not computed.", labels,
          load.reused_tokens);
  out.Add("model_tokens_drafted_total", "Tokens that speculation guessed.", labels,
          load.drafted_tokens);
  out.Add("model_tokens_accepted_total", "Drafted tokens that were right.", labels,
          load.accepted_tokens);
  out.Add("model_probes_total", "Runs of the golden that passed while the model served.", labels,
          load.probes);
  out.Add("model_probe_seconds_total", "Time spent on probes that passed.", labels,
          ToSeconds(load.probe_time));
  out.Add("model_jobs_in_flight", "The model's job slots in use.", labels, load.jobs_in_flight);
  out.Add("model_job_slots", "How many jobs the model may have in flight now.", labels,
          load.job_slots);
}

void AddRequests(const MetricLabels& labels, RequestStatistics requests, Families& out) {
  // So that a rate can be taken of the first ones.
  requests.outcomes.try_emplace(absl::StatusCode::kOk);
  requests.outcomes.try_emplace(absl::StatusCode::kInternal);
  for (const auto& [code, count] : requests.outcomes) {
    out.Add("model_requests_finished_total", "Requests that have ended, refused ones included.",
            With(labels, "status", absl::StatusCodeToString(code)), count);
  }
  out.Add("model_requests_suspect_total",
          "Requests with output from a chip that then failed a probe.", labels, requests.suspects);
  out.AddTimes("model_first_token_seconds", "From a request's arrival to its first token.", labels,
               requests.first_token);
  out.AddTimes("model_token_gap_seconds", "Between two tokens of a request.", labels,
               requests.token_gaps);
  out.AddTimes("model_request_seconds", "From a request's arrival to its successful end.", labels,
               requests.latency);
}

void AddCalls(CallLog::Counts counts, uint64_t dropped_lines, Families& out) {
  for (const std::string_view protocol : {"grpc", "http"}) {
    using enum absl::StatusCode;
    for (const auto code : {kOk, kUnauthenticated, kPermissionDenied})
      counts.try_emplace({protocol, code});
  }
  for (const auto& [key, count] : counts) {
    out.Add(
        "calls_total", "Calls that have ended, but for those that need no credential.",
        {{"protocol", std::string(key.first)}, {"status", absl::StatusCodeToString(key.second)}},
        count);
  }
  out.Add("access_log_dropped_lines_total",
          "Access log lines that could not be written in time, or at all.", {}, dropped_lines);
}

void AddJobs(const MetricLabels& labels, const ModelCounters& counters, Families& out) {
  for (const ProgramCounters& program : counters.programs) {
    const MetricLabels own =
        With(With(labels, "phase", program.phase), "program", Printable(program.name));
    out.AddTimes("job_seconds", "From a job's submission to its completion.", own, program.times);
    out.Add("job_lanes_total", "The lanes that jobs had.", own, program.jobs * program.lanes);
    out.Add("job_lanes_used_total",
            "The lanes that held a request or a draft. Over job_lanes_total, it is the batch fill.",
            own, program.lanes_used);
  }
  const StageSeconds& stages = counters.stages;
  for (const auto& [stage, seconds] :
       {std::pair("waiting", stages.waiting), std::pair("queued", stages.queued),
        std::pair("uploading", stages.uploading), std::pair("computing", stages.computing),
        std::pair("downloading", stages.downloading), std::pair("sampling", stages.sampling)}) {
    out.Add("job_stage_seconds_total", "Where jobs spent their time.", With(labels, "stage", stage),
            seconds);
  }
  out.Add("job_overlap_seconds_total", "Time with both ping and pong in flight.", labels,
          counters.overlap_seconds);
  out.Add("job_modelled_seconds_total", "What a simulator's cost model gives the jobs.", labels,
          counters.modelled_seconds);
}

// Exact, where a histogram's buckets are coarse.
void AddPercentiles(const ModelReport& model, std::span<const TimelineEntry> recent,
                    Families& out) {
  std::map<std::string_view, std::vector<double>> by_phase;
  const std::vector<ProgramCounters>& programs = model.counters.programs;
  for (const TimelineEntry& entry : recent) {
    const JobRecord& record = entry.record;
    if (record.generation != model.generation || !record.times.status.ok()) continue;
    by_phase[programs[record.job.program].phase].push_back(
        std::chrono::duration<double>(record.completed - record.submitted).count());
  }
  for (auto& [phase, seconds] : by_phase) {
    for (const int percent : {50, 90, 99}) {
      out.Add("job_recent_seconds",
              "Percentiles of job_seconds, over the node's latest 4,096 jobs.",
              {{"model", model.name},
               {"phase", std::string(phase)},
               {"percentile", absl::StrCat(percent)}},
              Percentile(seconds, percent));
    }
  }
}

void AddModel(const ModelReport& model, Families& out) {
  const MetricLabels labels = {{"model", model.name}};
  const ModelCounters& counters = model.counters;
  out.Add("model_info", "What is loaded under the name, and where.",
          {{"model", model.name},
           {"generation", absl::StrCat(model.generation)},
           {"digest", model.digest},
           {"chips", absl::StrJoin(model.chips, ",")},
           {"virtual_device", model.virtual_device}},
          1);
  out.AddState("model_state", "1 for the model's present state.", labels, model.state,
               ModelState::kStandby);
  out.Add("model_replicas", "The replicas that the model is to have.", labels,
          model.settings.replicas);
  out.Add("model_replicas_ready", "The replicas that are ready.", labels,
          static_cast<uint64_t>(
              std::ranges::count(model.replicas, ModelState::kReady, &ReplicaReport::state)));
  out.Add("model_memory_bytes", "Chip memory that the model holds.", labels, model.memory_bytes);
  out.Add("model_kv_tokens", "The model's KV room.", labels, model.kv_tokens);
  out.Add("model_kv_tokens_used", "KV room in use, in whole pages.", labels, model.kv_tokens_used);
  out.Add("model_kv_tokens_cached", "Unused KV room that holds prefixes.", labels,
          model.kv_tokens_cached);
  out.Add("model_requests_total", "Requests received.", labels, counters.requests);
  out.Add("model_requests_refused_total", "Requests refused, for any reason.", labels,
          counters.refused_requests);
  out.Add("model_jobs_failed_total", "Jobs that had to be done again.", labels,
          counters.failed_jobs);
  constexpr std::string_view kTokensHelp = "Tokens read by jobs, replays included.";
  out.Add("model_tokens_total", kTokensHelp, With(labels, "phase", "prefill"),
          counters.prefilled_tokens);
  out.Add("model_tokens_total", kTokensHelp, With(labels, "phase", "decode"),
          counters.decoded_tokens);
  AddQueues(labels, model.load, out);
  AddRequests(labels, model.requests, out);
  AddJobs(labels, counters, out);
  if (model.expert_budget_bytes > 0) AddExperts(labels, model, out);
  if (!model.assist_chip.empty())
    AddAssist(With(labels, "chip", model.assist_chip), model.assist, out);
}

}  // namespace

std::vector<MetricFamily> MetricsOf(const NodeFigures& node) {
  Families out;
  AddCalls(node.calls, node.dropped_log_lines, out);
  for (const DeviceReport& device : node.devices) {
    out.Add("device_info", "The versions behind a device.",
            {{"device", device.id},
             {"runtime_version", std::string(kVersion)},
             {"driver", device.driver},
             {"driver_version", device.driver_version},
             {"firmware_version", device.firmware_version}},
            1);
  }
  for (const ChipReport& chip : node.chips) AddChip(chip, out);
  for (const ModelReport& model : node.models) {
    AddModel(model, out);
    AddPercentiles(model, node.recent_jobs, out);
  }
  for (const VirtualDevice& device : node.virtual_devices) {
    const MetricLabels labels = {{"virtual_device", device.name}, {"owner", device.owner}};
    out.Add("vdevice_memory_quota_bytes", "The virtual device's quota, or 0 for none.", labels,
            device.memory_quota_bytes);
    out.Add("vdevice_memory_used_bytes", "What the virtual device's models hold.", labels,
            device.memory_used_bytes);
  }
  return std::move(out).Finish();
}

std::string FormatMetrics(const Runtime& runtime, const CallLog& calls) {
  return prometheus::TextSerializer().Serialize(
      MetricsOf({calls.counts(), calls.dropped_lines(), runtime.Devices(), runtime.Health(),
                 runtime.Models(), runtime.VirtualDevices(), runtime.RecentJobs()}));
}

}  // namespace berth
