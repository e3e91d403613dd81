// The state that the parts of the runtime share.
//
// It has two locks. `control` makes one thread at a time the one that changes what is
// on the chips; it is held through loads and resets, and never while waiting for
// requests. `mutex` is held only briefly, and is all that requests and reports need,
// so they go on meanwhile. Unless a member says otherwise, writing it takes both, in
// that order, and reading it takes either.

#ifndef BERTH_RUNTIME_NODE_H_
#define BERTH_RUNTIME_NODE_H_

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "executor/assistance.h"
#include "executor/executor.h"
#include "executor/expert_cache.h"
#include "runtime/event_log.h"
#include "runtime/fleet.h"
#include "runtime/model_interface.h"
#include "runtime/options.h"
#include "runtime/reset_policy.h"
#include "runtime/state_folder.h"
#include "runtime/timeline.h"

namespace berth {

// Memory that is promised on some chips, by logical chip.
struct Reservation {
  std::vector<ChipIndex> chips;
  std::vector<uint64_t> bytes;
};

// One load of one calbin under a name. It outlasts resets and moves.
struct Deployment {
  ModelState shown_state() const {
    return draining && state == ModelState::kReady ? ModelState::kDraining : state;
  }
  bool Holds(ChipIndex chip) const {
    return std::ranges::count(reservation.chips, chip) +
               std::ranges::count(helper_reservation.chips, chip) >
           0;
  }
  // What a request that it cannot take is told.
  absl::Status Unavailability() const;

  // These never change. A model whose calbin could not be restored has no interface
  // and no executor.
  LoadRequest request;
  std::string digest;
  std::optional<ModelInterface> interface;
  std::shared_ptr<const Calbin> arranged;       // What goes to its chips.
  std::unique_ptr<BudgetedExperts> experts;     // Only with a budget.
  std::shared_ptr<const Calbin> helper_calbin;  // These two only with a helper.
  std::unique_ptr<Assistance> assistance;

  ModelState state = ModelState::kValidating;
  absl::Status failure;  // Why it is failed or suspended.
  bool was_ready = false;
  bool draining = false;
  uint64_t generation = 0;
  Reservation reservation;
  Reservation helper_reservation;
  std::vector<std::string> last_chips;
  std::shared_ptr<const Track> track;

  // These two need `mutex` alone.
  ModelCounters counters;
  int admissions = 0;  // Requests that are on their way to the executor.

  // These need `control` alone.
  bool wants_chips = false;
  int attempts = 0;  // At coming up, since it was last ready.
  Time helper_due;   // When one that is missing is tried again.
  std::vector<uint64_t> stored_expert_uses;
  Time expert_uses_due;  // When those are brought up to date.
  std::unique_ptr<ResidentModel> detached;

  // Last, so that its thread ends before what it reports to.
  std::unique_ptr<Executor> executor;
};

// A name that requests are sent to.
struct Model {
  std::shared_ptr<Deployment> current;
  bool durable = false;  // Its load has been acknowledged, and no unload has begun.
};

struct ChipStatus {
  enum class Condition { kHealthy, kRecovering, kFailed };

  Condition condition = Condition::kHealthy;
  std::string reason;
  bool cordoned = false;
  bool drained = false;
  uint64_t faults = 0;

  // These need `control` alone.
  ResetLadder ladder;
  bool is_free_of_charge = false;  // This recovery does not count against the budget.
};

// A residence that cannot be freed yet, since a chip may still be running its job.
struct Quarantined {
  std::string model;
  Reservation reservation;
  std::unique_ptr<ResidentModel> residence;
};

struct Node {
  Node(RuntimeOptions runtime_options, Fleet opened)
      : options(std::move(runtime_options)),
        fleet(std::move(opened)),
        events(options.on_event),
        chips(fleet.size()),
        budget(options.reset_budget, options.reset_window) {}

  // Runs `change` under `mutex`, and wakes those who wait for changes.
  template <typename Function>
  void Update(const Function& change) {
    const std::lock_guard lock(mutex);
    change();
    changed.notify_all();
  }

  // Needs either lock.
  bool IsInScope(const Deployment& deployment, const Scope& scope) const {
    const auto device = virtual_devices.find(deployment.request.virtual_device);
    return !scope || (device != virtual_devices.end() && device->second.owner == *scope);
  }

  // The exclusive virtual device that has the chip, if any. Needs either lock.
  const VirtualDevice* HolderOf(ChipIndex chip) const;

  // Wakes the supervisor. Takes `mutex`.
  void ReportFault() {
    const std::lock_guard lock(mutex);
    has_new_fault = true;
    fault_reported.notify_one();
  }

  // These are constant or thread-safe.
  const RuntimeOptions options;
  Fleet fleet;
  std::vector<UnavailableDriver> unavailable_drivers;
  EventLog events;
  Timeline timeline;
  ChipTurns turns;

  std::mutex control;
  mutable std::mutex mutex;
  std::condition_variable changed;

  // These need `control` alone.
  std::optional<StateFolder> state_folder;
  std::vector<state::Chip> absent_chips;  // Stored for chips that no driver has now.
  uint64_t last_generation = 0;

  // These need `mutex` alone.
  std::condition_variable fault_reported;
  bool has_new_fault = false;

  std::vector<ChipStatus> chips;  // By ChipIndex.
  ResetBudget budget;
  std::map<std::string, VirtualDevice> virtual_devices;
  std::list<Quarantined> quarantine;
  // All that hold or want chips: each model's current one, and those that are coming
  // or going.
  std::list<std::shared_ptr<Deployment>> deployments;
  std::map<std::string, Model> models;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_NODE_H_
