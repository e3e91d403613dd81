#ifndef BERTH_RUNTIME_CONTROL_REPLICA_H_
#define BERTH_RUNTIME_CONTROL_REPLICA_H_

#include <cstdint>
#include <initializer_list>
#include <memory>

#include "runtime/control/ledger.h"

namespace berth::control {

enum class ReplicaId : uint64_t {};

// One copy of a model on its chips, from the reservation of its memory to the release.
//
//   reserved ─► loading ─► loaded ─► warming ─► warm ─► serving ─► detaching
//      ▲  │                 ▲  │                                       │
//      │  │                 │  └─► witnessing                          │
//      └──┼── weights lost ─┴── weights intact ◄── any action's end ◄──┘
//         │                          ▲                    │ a job may still be running
//         ▼                          └── a reset ── quarantined
//     releasing (also from loaded and warm)
//
// The replica keeps its reservation throughout, so nothing can take its room during a recovery.
// Each method is one transition, and ends the process if the replica is in the wrong state.
class Replica {
 public:
  enum class State {
    kReserved,     // Its memory is promised. The chips have no weights that can be used.
    kLoading,      // Its weights are being copied.
    kLoaded,       // It must pass its golden before it serves.
    kWarming,      // Its golden is running.
    kWitnessing,   // The witness is running on its chips.
    kWarm,         // Its golden has passed.
    kServing,      // The executor sends it jobs.
    kDetaching,    // The executor is giving it back.
    kQuarantined,  // A chip may still be running one of its jobs, so nothing may be freed.
    kReleasing,    // Its memory is being freed. If that succeeds, the replica is destroyed.
  };

  // Why the witness must run before this replica is tried again.
  enum class Dispute {
    kNone,
    kWrongNumbers,  // Its golden gave them.
    kChipFault,     // Its chip failed under the golden of a calbin that has never passed.
  };

  Replica(ReplicaId id, bool is_helper, std::unique_ptr<Ledger::Reservation> memory)
      : id_(id), is_helper_(is_helper), memory_(std::move(memory)) {}

  ReplicaId id() const { return id_; }
  State state() const { return state_; }
  // A helper takes a share of prefill on another chip. Its model can do without it.
  bool is_helper() const { return is_helper_; }
  const Chips& chips() const { return memory_->entry().chips; }
  const Ledger::Entry& memory() const { return memory_->entry(); }
  // Whether an action may start on it.
  bool is_idle() const { return IsIn({State::kReserved, State::kLoaded, State::kWarm}); }
  bool is_attached() const { return IsIn({State::kServing, State::kDetaching}); }
  // It will never serve again, and is released as soon as it can be.
  bool is_abandoned() const { return is_abandoned_; }
  // A reset has reached it, and it has not served since.
  bool is_restoring() const { return is_restoring_; }
  bool has_fault() const { return has_fault_; }
  Dispute dispute() const { return dispute_; }
  // Null unless a witness is running, or has yet to be freed.
  const Ledger::Reservation* witness_room() const { return witness_room_.get(); }
  // The chips that have been reset since its last job began.
  const Chips& reset_chips() const { return reset_chips_; }

  void BeginLoad();
  void BeginGolden();
  // `room` is the witness's own memory, and is kept until the witness has been freed. It is null
  // if the replica still has that of an earlier witness.
  void BeginWitness(std::unique_ptr<Ledger::Reservation> room);
  void BeginDetach();
  void BeginRelease();

  void LoadSucceeded();
  void GoldenPassed();
  void Attach();
  // Ends any action in another way than those above.
  void Settle(bool job_may_be_running);

  // The executor has stopped at a fault. It must be serving.
  void NoteFault();
  void SetDispute(Dispute dispute) { dispute_ = dispute; }
  // It must be loaded afresh before it serves again.
  void LoseWeights();
  // A reset of `reach` has ended every job that this replica had there. It must have no action.
  void NoteReset(const Chips& reach);
  void Abandon(bool leaves_quota);

 private:
  bool IsIn(std::initializer_list<State> states) const;
  void Move(std::initializer_list<State> from, State to);

  ReplicaId id_;
  bool is_helper_;
  std::unique_ptr<Ledger::Reservation> memory_;
  std::unique_ptr<Ledger::Reservation> witness_room_;
  State state_ = State::kReserved;
  Dispute dispute_ = Dispute::kNone;
  Chips reset_chips_;
  bool has_weights_ = false;
  bool has_fault_ = false;
  bool is_abandoned_ = false;
  bool is_restoring_ = false;
};

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_REPLICA_H_
