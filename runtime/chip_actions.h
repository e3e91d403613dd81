#ifndef BERTH_RUNTIME_CHIP_ACTIONS_H_
#define BERTH_RUNTIME_CHIP_ACTIONS_H_

#include <chrono>
#include <memory>
#include <stop_token>
#include <vector>

#include "runtime/control/action.h"
#include "runtime/fleet.h"
#include "runtime/servable.h"

namespace berth {

// Carries out the actions that call a driver. It decides nothing and takes no lock of the node's.
// Each call may block for as long as a driver does, and touches only the chips of its action.
// Thread-safe.
class ChipActions {
 public:
  // What an action is about, beyond its ids.
  struct Subject {
    std::shared_ptr<Servable> servable;
    bool is_helper = false;
    std::vector<uint64_t> reserved_bytes;  // The replica's, by chip.
    // For a witness, by chip: a model that is serving there, or null.
    std::vector<std::shared_ptr<Servable>> neighbours;
    std::string helper_leaves_because;  // For a helper's detach.
  };

  // `witness` is a small calbin that is known to be good, or null. The others must outlive this.
  ChipActions(const Fleet& fleet, const RuntimeOptions& options,
              std::shared_ptr<const Calbin> witness)
      : fleet_(fleet), options_(options), witness_(std::move(witness)) {}

  // For any kind but an open, a commit and a reset. The outcome's `health` is left empty.
  control::Outcome Run(const control::Action& action, const Subject& subject,
                       const std::stop_token& cancellation) const;
  // It succeeds only if the driver then finds the chip well.
  control::Outcome Reset(const control::Action& action, const std::stop_token& cancellation) const;
  // A chip that cannot say how it is counts as lost.
  control::ChipHealth Examine(ChipIndex chip) const;

  const std::shared_ptr<const Calbin>& witness() const { return witness_; }

 private:
  class Call;

  const Fleet& fleet_;
  const RuntimeOptions& options_;
  const std::shared_ptr<const Calbin> witness_;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_CHIP_ACTIONS_H_
