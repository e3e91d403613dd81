// What this host can do at best, measured.

#ifndef BERTH_BENCHMARKS_LIMITS_H_
#define BERTH_BENCHMARKS_LIMITS_H_

#include <cstddef>
#include <cstdint>

namespace berth::cpu {

// Operations a second on one core, counting a multiply and an add as two, with the instructions
// that the current instruction set has for weights of that type.
double PeakOperations(uint32_t type);

// Bytes a second, from far more memory than the caches hold.
double ReadBandwidth(size_t threads);

}  // namespace berth::cpu

#endif  // BERTH_BENCHMARKS_LIMITS_H_
