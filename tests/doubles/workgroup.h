// Runs a GPU kernel's source on the host: each thread of a workgroup is a fiber.

#ifndef BERTH_TESTS_DOUBLES_WORKGROUP_H_
#define BERTH_TESTS_DOUBLES_WORKGROUP_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace berth::doubles {

inline constexpr uint32_t kLanes = 32;

// Where a kernel may read and write: sizes, by address.
using Memory = std::map<uint64_t, uint64_t>;

enum class Fault { kNone, kIllegalAddress, kMisaligned, kDivergence };

// Each subgroup runs as far ahead of the next as the barriers let it, so that a missing one shows.
// It stops at the first fault. One launch runs at a time.
Fault Launch(uint32_t groups, uint32_t threads, const Memory& memory,
             const std::function<void()>& kernel);

// The rest is for kernels.

uint32_t GroupIndex();
uint32_t ThreadIndex();
void WorkgroupBarrier();

// Returns what every lane of the subgroup gave. It is valid until the next call.
using LaneValues = std::array<float, 8>;
const std::array<LaneValues, kLanes>& Exchange(const LaneValues& own);

// Does not return from a fault.
void CheckAccess(uint64_t address, size_t size);
void Require(bool holds, Fault otherwise);

}  // namespace berth::doubles

#endif  // BERTH_TESTS_DOUBLES_WORKGROUP_H_
