#ifndef BERTH_EXECUTOR_CHIP_TURNS_H_
#define BERTH_EXECUTOR_CHIP_TURNS_H_

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <vector>

#include "executor/urgency.h"

namespace berth {

// Gives models that share a chip equal time on it, however long their jobs are.
//
// Each model is charged for the time that its jobs take. One that has got ahead of a busy
// neighbour is held back until that one has caught up or run out of work. Idle time is
// no credit. Thread-safe.
class ChipTurns {
 public:
  // How far ahead a model may be, and still start a job.
  static constexpr Duration kLead = std::chrono::milliseconds(2);

  // One model that takes turns on some chips. It must not outlive the ChipTurns.
  class Client {
   public:
    Client(ChipTurns& turns, std::vector<std::string> chips);
    Client(const Client&) = delete;
    ~Client();

    // Says that the model has work, and returns whether its turn came within `patience`.
    bool AwaitTurn(Time now, Duration patience);
    bool HasBusyNeighbour() const;
    // A job of its has ended.
    void Charge(Time completed);
    // It has no work, or cannot do any.
    void Rest();

   private:
    // The least that a busy neighbour has used, or null. Needs the mutex.
    const Duration* LeastUsed() const;

    ChipTurns& turns_;
    const std::vector<std::string> chips_;
    // The rest is guarded by the mutex.
    std::vector<Client*> neighbours_;
    bool busy_ = false;
    Time charged_until_;
    Time last_completed_;
    Duration used_{};
    Duration last_charge_{};
  };

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Client*> clients_;  // Guarded by mutex_.
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_CHIP_TURNS_H_
