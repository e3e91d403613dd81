// Runs a GPU kernel's source on the host: each thread of a workgroup is a fiber.

#ifndef BERTH_TESTS_DOUBLES_WORKGROUP_H_
#define BERTH_TESTS_DOUBLES_WORKGROUP_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>

namespace berth::doubles {

inline constexpr uint32_t kMostLanes = 64;

// 32, or the number in the control file "lanes".
[[gnu::const]] uint32_t Lanes();

// Where a kernel may read and write: sizes, by address.
using Memory = std::map<uint64_t, uint64_t>;

enum class Fault { kNone, kIllegalAddress, kMisaligned, kDivergence, kPaused };

// One run of a kernel. Each subgroup runs as far ahead of the next as the barriers let it, so that
// a missing one shows. All threads of a workgroup must make the same barriers and exchanges.
class Launch {
 public:
  Launch(uint32_t groups, uint32_t threads, std::function<void()> kernel);
  ~Launch();

  // Goes on to the end, to the first fault, or until a thread calls Pause(). Only after that may it
  // be called again. One launch runs at a time.
  Fault Run(std::span<const Memory* const> memories);

  struct State;

 private:
  std::unique_ptr<State> state_;
};

// The rest is for kernels.

// Neither changes within a fiber.
[[gnu::const]] uint32_t GroupIndex();
[[gnu::const]] uint32_t ThreadIndex();

// The product is exact in a double. The C library's call would take most of a test's time.
inline float MultiplyAdd(float a, float b, float c) {
  return static_cast<float>(double{a} * b + c);
}

void WorkgroupBarrier();
// Lets another device get on.
void Pause();

// Returns what every lane of the subgroup gave. It is valid until the next call.
using LaneValues = std::array<uint32_t, 8>;
const std::array<LaneValues, kMostLanes>& Exchange(const LaneValues& own);

// Does not return from a fault.
void CheckAccess(uint64_t address, size_t size);
void Require(bool holds, Fault otherwise);

}  // namespace berth::doubles

#endif  // BERTH_TESTS_DOUBLES_WORKGROUP_H_
