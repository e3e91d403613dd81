// The cost model applied to a manifest alone, with no weights and nothing run.

#ifndef BERTH_SIMULATOR_FORECAST_H_
#define BERTH_SIMULATOR_FORECAST_H_

#include <cstdint>

#include "proto/manifest.pb.h"
#include "simulator/cost_model.h"

namespace berth::sim {

struct Forecast {
  Seconds time{};
  uint64_t link_bytes = 0;     // What all chips send to each other.
  uint64_t handoff_bytes = 0;  // What they hand to each other through the host.
};

// One sequence's tokens from `first_position` on, in the jobs that it gets when it is alone. The
// manifest must be a decoder's. Every expert is taken to be as likely as any other.
Forecast ForecastTokens(const manifest::Manifest& manifest, const Profile& profile,
                        uint32_t first_position, uint32_t tokens);

}  // namespace berth::sim

#endif  // BERTH_SIMULATOR_FORECAST_H_
