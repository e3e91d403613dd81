// What a Runtime says of itself. docs/operations.md explains the states.

#ifndef BERTH_RUNTIME_REPORTS_H_
#define BERTH_RUNTIME_REPORTS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "executor/assistance.h"
#include "executor/executor.h"
#include "executor/expert_cache.h"
#include "executor/time_histogram.h"
#include "runtime/control/states.h"
#include "runtime/control/wanted.h"

namespace berth {

// Of the requests for one name that have ended. A replacement of the model carries them on.
struct RequestStatistics {
  std::map<absl::StatusCode, uint64_t> outcomes;
  TimeHistogram first_token;
  TimeHistogram token_gaps;
  TimeHistogram latency;  // Of those that succeeded.
  uint64_t suspects = 0;  // See RequestHistory::is_suspect.
};

// Of the jobs that succeeded.
struct ProgramCounters {
  std::string name;
  std::string_view phase;  // "prefill", "decode" or "tensors".
  uint32_t lanes = 1;
  uint64_t jobs = 0;
  uint64_t lanes_used = 0;
  TimeHistogram times;
};

// Summed over the jobs that succeeded.
struct StageSeconds {
  double waiting = 0;  // For a slot and for the model's turn, from when a lane was ready.
  double queued = 0;   // In the driver.
  double uploading = 0;
  double computing = 0;
  double downloading = 0;
  double sampling = 0;
};

struct ModelCounters {
  uint64_t requests = 0;
  uint64_t refused_requests = 0;
  uint64_t prefilled_tokens = 0;
  uint64_t decoded_tokens = 0;
  uint64_t failed_jobs = 0;
  std::vector<ProgramCounters> programs;
  StageSeconds stages;
  double overlap_seconds = 0;   // With two jobs in flight.
  double modelled_seconds = 0;  // By a simulator's cost model.
};

struct ReplicaReport {
  ModelState state = ModelState::kValidating;
  std::string reason;
  uint64_t generation = 0;
  std::string digest;  // It differs from the model's during a swap.
  std::vector<std::string> chips;
  uint64_t requests = 0;  // Those that were sent to it.
  uint64_t unfinished_requests = 0;
};

// How far the replica that is being loaded has come.
struct LoadProgress {
  ModelState state = ModelState::kValidating;
  uint32_t replica = 0;
  uint64_t copied_bytes = 0;
  uint64_t total_bytes = 0;
};

// What a load would come to now.
struct LoadForecast {
  absl::Status refusal;  // Why it does not fit.
  std::string digest;
  std::vector<std::string> chips;  // Of each replica in turn.
  uint64_t memory_bytes = 0;
};

// Its figures are summed over its replicas. It is ready while any of them is.
struct ModelReport {
  // It is on demand, and is being loaded for the requests that wait.
  bool is_waking() const { return settings.is_on_demand && state < ModelState::kReady; }

  std::string name;      // Unique on the node: see ModelSpec.
  std::string owner;     // That of its virtual device.
  std::string own_name;  // What its owner calls it.
  ModelState state = ModelState::kValidating;
  std::string reason;
  uint64_t generation = 0;
  std::string digest;
  std::string path;
  std::vector<std::string> chips;
  bool pinned = false;
  std::string virtual_device;
  uint64_t memory_bytes = 0;
  uint32_t context_length = 0;  // 0 unless it generates tokens.
  uint32_t vocabulary_size = 0;
  uint64_t kv_tokens = 0;
  uint64_t kv_tokens_used = 0;
  uint64_t kv_tokens_cached = 0;
  Executor::Load load;
  ModelCounters counters;
  RequestStatistics requests;
  uint64_t expert_budget_bytes = 0;
  ExpertCounters experts;
  std::string assist_chip;
  AssistCounters assist;
  bool holds_answers = false;
  std::vector<ReplicaReport> replicas;
  std::optional<LoadProgress> loading;  // Of a replacement too.
  ModelSpec settings;                   // As they were asked for, with the history.
};

class TextInterface;

// What a model takes and gives.
struct ModelSignature {
  struct Port {
    std::string name;
    std::string_view type;       // "f32"
    std::vector<int64_t> shape;  // -1 where requests may differ.
    bool optional = false;
  };

  enum class Classifies { kNothing, kTexts, kTokens, kImages };

  bool generates = false;
  bool knows_text = false;
  Classifies classifies = Classifies::kNothing;
  uint32_t label_count = 0;
  // Whether each port is one row along axis 0, so that a call with more rows is several requests.
  bool takes_rows = false;
  // Of its first program, unless it generates.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::shared_ptr<const TextInterface> text;  // If it knows text.
};

struct ChipReport {
  std::string id;
  ChipState state = ChipState::kHealthy;
  std::string reason;
  std::string action;  // What an operator should do.
  std::string note;    // From its driver.
  std::string reset_domain;
  std::vector<std::string> models;
  Labels labels;  // Those of the exclusive virtual device that has it.
  uint64_t memory_bytes = 0;
  uint64_t memory_used_bytes = 0;
  uint64_t jobs_in_flight = 0;
  uint64_t jobs_completed = 0;
  uint64_t jobs_failed = 0;
  uint64_t resets = 0;
  uint64_t faults = 0;   // Those that quarantined it, since the runtime started.
  Duration busy_time{};  // With a job of a request in flight.
  uint64_t link_bytes = 0;
  uint64_t link_ns = 0;
  // These five are 0 where the driver cannot tell.
  uint64_t submissions = 0;
  uint64_t kernels_run = 0;
  uint64_t corrected_memory_errors = 0;
  uint64_t uncorrected_memory_errors = 0;
  uint64_t temperature_celsius = 0;
  uint32_t recoveries_left = 0;  // In its domain's budget.

  bool is_unhealthy() const {
    return state == ChipState::kRecovering || state == ChipState::kFailed ||
           state == ChipState::kAbsent;
  }
};

struct DeviceReport {
  struct Chip {
    std::string id;
    uint64_t memory_bytes = 0;
    std::string reset_domain;
    std::vector<std::string> links;
  };

  std::string id;
  std::string driver;
  std::string driver_version;
  std::string model;
  std::string hardware_id;
  std::string bus_address;
  std::string firmware_version;
  int32_t numa_node = -1;
  bool isolated = false;
  bool deterministic = false;
  std::vector<Chip> chips;
  // The state folder knows it, and no driver has it now. Only its names and ids are set.
  bool absent = false;
};

// A driver that was asked for, and whose library or hardware this host lacks.
struct UnavailableDriver {
  std::string driver;
  std::string reason;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_REPORTS_H_
