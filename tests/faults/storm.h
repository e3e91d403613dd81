#ifndef BERTH_TESTS_FAULTS_STORM_H_
#define BERTH_TESTS_FAULTS_STORM_H_

#include <cstdint>

namespace berth {

// Runs clients on four boards, each in a worker process. Three boards are struck by faults at the
// same time, and often by two at once: one has a model for each kind of state and one with an
// expert budget, one a model that is split over two chips, and one a model with a helper. Meanwhile
// an operator swaps models, and loads and unloads another.
//
// At least `faults` faults are injected, of every recoverable kind, at seeded points. Each request
// must give exactly the tokens of an undisturbed run, and the model on the fourth board must never
// be paused. Reports through GoogleTest.
void RunFaultStorm(uint32_t seed, int faults);

}  // namespace berth

#endif  // BERTH_TESTS_FAULTS_STORM_H_
