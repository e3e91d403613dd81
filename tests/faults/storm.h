#ifndef BERTH_TESTS_FAULTS_STORM_H_
#define BERTH_TESTS_FAULTS_STORM_H_

#include <cstdint>

namespace berth {

// Runs clients on two models in different reset domains, one of them on two chips,
// while an operator swaps those and loads and unloads a third. Meanwhile it injects
// `faults` faults, of every recoverable kind in turn, at seeded points. Each request
// must give exactly the tokens of an undisturbed run. Reports through GoogleTest.
void RunFaultStorm(uint32_t seed, int faults);

}  // namespace berth

#endif  // BERTH_TESTS_FAULTS_STORM_H_
