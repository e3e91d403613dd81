#ifndef BERTH_SIMULATOR_PACER_H_
#define BERTH_SIMULATOR_PACER_H_

#include <chrono>
#include <cstdint>
#include <span>
#include <vector>

#include "simulator/cost_model.h"

namespace berth::sim {

// The modelled time of one chip's part of a job.
struct PartCost {
  uint32_t chip = 0;
  Seconds upload{};
  Seconds compute{};
  Seconds download{};
};

// The longest of each stage. A job's chips wait for each other, so that is what it takes.
PartCost Slowest(std::span<const PartCost> parts);

// Says when jobs would end. Each chip has three units, for uploads, compute and downloads,
// and each unit takes its jobs in order. Not thread-safe.
class Pacer {
 public:
  using Time = std::chrono::steady_clock::time_point;

  // `slowdown` multiplies every modelled time.
  Pacer(uint32_t chips, double slowdown) : units_(chips), slowdown_(slowdown) {}

  std::chrono::nanoseconds Scale(Seconds modelled) const;
  Time Book(std::span<const PartCost> parts, Time submitted);
  // A write outside any job, which shares the unit for uploads with the jobs.
  Time BookWrite(uint32_t chip, Seconds modelled, Time now);
  // The chip's jobs were aborted.
  void Clear(uint32_t chip) { units_[chip] = {}; }

 private:
  // When each is free.
  struct Units {
    Time upload;
    Time compute;
    Time download;
  };

  std::vector<Units> units_;
  double slowdown_;
};

}  // namespace berth::sim

#endif  // BERTH_SIMULATOR_PACER_H_
