// The memory of a case's own process. These need Linux: elsewhere the case is unsupported.

#ifndef BERTH_TESTS_CONFORMANCE_HOST_LIMITS_H_
#define BERTH_TESTS_CONFORMANCE_HOST_LIMITS_H_

#include <cstdint>
#include <functional>

namespace berth::conformance {

// What malloc() has given out, and has not got back.
uint64_t HeapBytes();

// The process's resident size, less what malloc() only keeps for later.
uint64_t ResidentBytesInUse();

// Calls `call` while the process may map only 8 MiB more.
void WithScarceHostMemory(const std::function<void()>& call);

}  // namespace berth::conformance

#endif  // BERTH_TESTS_CONFORMANCE_HOST_LIMITS_H_
