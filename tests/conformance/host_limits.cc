#include "tests/conformance/host_limits.h"

#include "tests/conformance/case.h"

#ifdef __linux__
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "absl/log/check.h"
#include "base/byte_size.h"
#include "base/host.h"
#endif

namespace berth::conformance {

#ifdef __linux__

uint64_t HeapBytes() {
  const struct mallinfo heap = mallinfo();
  return uint64_t{static_cast<unsigned>(heap.uordblks)} + static_cast<unsigned>(heap.hblkhd);
}

uint64_t ResidentBytesInUse() {
  malloc_trim(0);
  return ResidentBytes();
}

void WithScarceHostMemory(const std::function<void()>& call) {
  rlimit usual = {};
  uint64_t pages = 0;
  CHECK(getrlimit(RLIMIT_AS, &usual) == 0 && std::ifstream("/proc/self/statm") >> pages);
  const rlimit scarce = {std::min(pages * getpagesize() + 8 * kMiB, usual.rlim_cur),
                         usual.rlim_max};
  CHECK(setrlimit(RLIMIT_AS, &scarce) == 0);
  call();
  CHECK(setrlimit(RLIMIT_AS, &usual) == 0);
}

#else

uint64_t HeapBytes() { Unsupported("it needs Linux"); }
uint64_t ResidentBytesInUse() { Unsupported("it needs Linux"); }
void WithScarceHostMemory(const std::function<void()>&) { Unsupported("it needs Linux"); }

#endif

}  // namespace berth::conformance
