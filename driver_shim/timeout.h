// Timeouts that a pause of the whole host does not use up.
//
// A server and its workers can be stopped together: by SIGSTOP, a frozen cgroup or a paused
// virtual machine. The clock runs on meanwhile, so a plain deadline would have passed when they
// continue, and a healthy chip would get the blame. These timeouts count short waits, called
// looks. A pause of any length costs one look.

#ifndef BERTH_DRIVER_SHIM_TIMEOUT_H_
#define BERTH_DRIVER_SHIM_TIMEOUT_H_

#include <chrono>

namespace berth {

inline constexpr int kLooksPerTimeout = 8;

// Calls `wait_for(duration)`, which waits for something and says whether it has come, until
// it says so or `timeout` is used up. Returns its last answer.
template <typename WaitFor>
bool WaitInLooks(std::chrono::milliseconds timeout, const WaitFor& wait_for) {
  for (int look = 0; look < kLooksPerTimeout; ++look) {
    if (wait_for(std::chrono::microseconds(timeout) / kLooksPerTimeout)) return true;
  }
  return false;
}

}  // namespace berth

#endif  // BERTH_DRIVER_SHIM_TIMEOUT_H_
