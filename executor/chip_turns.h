#ifndef BERTH_EXECUTOR_CHIP_TURNS_H_
#define BERTH_EXECUTOR_CHIP_TURNS_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "executor/urgency.h"

namespace berth {

// Divides a chip's time among groups of models by their weights, and equally among the models of a
// group, however long their jobs are.
//
// Each model is charged for the time that its jobs take, divided by its share. One that has got
// ahead of a busy neighbour is held back until that one has caught up or run out of work. Idle time
// is no credit. Thread-safe.
class ChipTurns {
 public:
  // How far ahead a model may be, and still start a job.
  static constexpr Duration kLead = std::chrono::milliseconds(2);

  // One model that takes turns on some chips. It must not outlive the ChipTurns.
  class Client {
   public:
    Client(ChipTurns& turns, std::vector<std::string> chips, std::string group = {});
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
    const std::string group_;
    // The rest is guarded by the mutex.
    std::vector<Client*> neighbours_;
    bool busy_ = false;
    Time charged_until_;
    Time last_completed_;
    Duration used_{};
    Duration last_charge_{};
  };

  // A group that has been given none has the weight 1.
  void SetWeight(const std::string& group, uint32_t weight);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  // These two are guarded by mutex_.
  std::vector<Client*> clients_;
  std::map<std::string, uint32_t> weights_;
};

}  // namespace berth

#endif  // BERTH_EXECUTOR_CHIP_TURNS_H_
