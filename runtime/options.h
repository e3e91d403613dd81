// How a Runtime is set up. control/policy.h has the retry limits and back-off, which are fixed.

#ifndef BERTH_RUNTIME_OPTIONS_H_
#define BERTH_RUNTIME_OPTIONS_H_

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "runtime/reports.h"

namespace berth {

struct RuntimeOptions {
  std::vector<std::string> drivers = {"sim"};  // Driver specs.
  uint32_t threads = 0;                        // For drivers that compute on the host. 0: all.
  std::filesystem::path state_folder;          // Empty keeps nothing.
  bool allow_native = false;                   // Native programs cannot be verified.

  // The most disk that the state folder's copies of replaced calbins may take, for rollbacks.
  uint64_t history_budget_bytes = uint64_t{16} << 30;
  // Where weights are kept in their drivers' own layouts, to be mapped by later loads, and the most
  // that they may take. Empty keeps none.
  std::filesystem::path weight_cache_folder;
  uint64_t weight_cache_bytes = uint64_t{16} << 30;
  // If not, Runtime::Create() returns while the stored models are still coming back.
  bool awaits_stored_models = true;

  // For each replica: how many requests may be unfinished, and how long one may wait to start.
  uint32_t max_requests = 1024;
  std::chrono::milliseconds queue_timeout = std::chrono::minutes(5);
  // Of each model: 1 or 2, if its driver allows. After an anomaly it is 1 for a calm period.
  uint32_t jobs_in_flight = 2;
  std::chrono::milliseconds calm_period = std::chrono::seconds(60);

  // How long a chip that holds a job may show no progress.
  std::chrono::milliseconds watchdog = std::chrono::seconds(10);
  std::chrono::milliseconds reset_timeout = std::chrono::seconds(60);
  // How long requests may go on once their model is unloaded or its chip drained.
  std::chrono::milliseconds drain_timeout = std::chrono::seconds(30);
  // The same once it is replaced, where nothing but the swap waits for them.
  std::chrono::milliseconds replace_timeout = std::chrono::minutes(5);
  // How long an unpinned model waits for its chip's reset before it moves to another chip.
  std::chrono::milliseconds move_after = std::chrono::seconds(2);
  // How often each chip's health is read.
  std::chrono::milliseconds health_interval = std::chrono::milliseconds(500);
  // A probe is a run of a model's golden. Each model has one at this interval, even while it is
  // idle. With 0, only a model that holds its answers has any.
  std::chrono::milliseconds probe_interval = std::chrono::seconds(60);
  // A busy model has further probes, which take this much of its time.
  double probe_percent = 1;

  // A reset domain that needs more recoveries than this within the window is taken
  // out of service.
  uint32_t reset_budget = 10;
  std::chrono::milliseconds reset_window = std::chrono::minutes(10);

  // Hears each event in order, on any thread. It must not call the Runtime.
  std::function<void(const Event&)> on_event;
  // Hears each request as it ends, on any thread. It must neither block nor call the Runtime.
  std::function<void(const RequestHistory&)> on_request;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_OPTIONS_H_
