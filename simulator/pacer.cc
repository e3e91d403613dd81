#include "simulator/pacer.h"

#include <algorithm>

namespace berth::sim {

PartCost Slowest(std::span<const PartCost> parts) {
  PartCost slowest;
  for (const PartCost& part : parts) {
    slowest.upload = std::max(slowest.upload, part.upload);
    slowest.compute = std::max(slowest.compute, part.compute);
    slowest.download = std::max(slowest.download, part.download);
  }
  return slowest;
}

std::chrono::nanoseconds Pacer::Scale(Seconds modelled) const {
  return std::chrono::duration_cast<std::chrono::nanoseconds>(
      std::min<Seconds>(modelled * slowdown_, std::chrono::hours(24)));
}

Pacer::Time Pacer::BookWrite(uint32_t chip, Seconds modelled, Time now) {
  Time& free = units_[chip].upload;
  return free = std::max(free, now) + Scale(modelled);
}

Pacer::Time Pacer::Book(std::span<const PartCost> parts, Time submitted) {
  Time start = submitted;
  for (const PartCost& part : parts) {
    Units& units = units_[part.chip];
    units.upload = std::max(units.upload, submitted) + Scale(part.upload);
    start = std::max({start, units.upload, units.compute});
  }
  const Time computed = start + Scale(Slowest(parts).compute);
  Time end = computed;
  for (const PartCost& part : parts) {
    Units& units = units_[part.chip];
    units.compute = computed;
    units.download = std::max(units.download, computed) + Scale(part.download);
    end = std::max(end, units.download);
  }
  return end;
}

}  // namespace berth::sim
