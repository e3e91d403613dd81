// Nothing may grow over many loads and swaps.

#include <atomic>
#include <thread>

#include "base/byte_size.h"
#include "base/host.h"
#include "base/testing.h"
#include "runtime/testing.h"

namespace berth {
namespace {

// A sanitizer is slow, and keeps freed memory resident. It finds leaks in its own way.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr int kCycles = 20;
constexpr int kLeastRequests = 0;
constexpr uint64_t kResidentSlack = kGiB;
#else
constexpr int kCycles = 1000;
constexpr int kLeastRequests = 8192;  // As many as a node remembers.
constexpr uint64_t kResidentSlack = 2 * kMiB;
#endif

constexpr int64_t kIdleThreads = 3;

struct Usage {
  uint64_t device_bytes;
  uint64_t resident_bytes;
  int64_t threads;
  int64_t descriptors;
};

Usage Measure(const Runtime& runtime) {
  const auto count = [](const char* folder) {
    return std::ranges::distance(std::filesystem::directory_iterator(folder));
  };
  return {runtime.Health()[0].memory_used_bytes, ResidentBytes(), count("/proc/self/task"),
          count("/proc/self/fd")};
}

// The first cycles fill the logs, the timeline and the allocator's caches.
void ExpectFlat(const Runtime& runtime, const std::function<void(int)>& run_cycles) {
  run_cycles(kCycles / 3);
  const Usage before = Measure(runtime);
  run_cycles(kCycles);
  // An unloaded model's thread and file go a moment after its memory. The pool may keep more idle
  // threads than it had.
  AwaitUntil(runtime, [&] {
    const Usage now = Measure(runtime);
    return now.threads <= before.threads + kIdleThreads && now.descriptors <= before.descriptors;
  });
  const Usage after = Measure(runtime);
  EXPECT_EQ(after.device_bytes, before.device_bytes);
  EXPECT_LE(after.resident_bytes, before.resident_bytes + kResidentSlack);
  std::cout << "resident: " << before.resident_bytes << " bytes before, " << after.resident_bytes
            << " after\n";
}

TEST(LeakTest, LoadInferUnloadCycles) {
  const auto runtime = Must(Runtime::Create(TestOptions("sim:chips=1")));
  const Tokens expected = Undisturbed(TinyPath(), 1);
  ExpectFlat(*runtime, [&](int cycles) {
    for (int i = 0; i < cycles; ++i) {
      ASSERT_OK(runtime->Load({.name = "a", .path = TinyPath()}));
      ASSERT_EQ(Must(Collect(runtime->Generate("a", SeededRequest(1)))), expected);
      ASSERT_OK(runtime->Unload("a"));
    }
  });
}

TEST(LeakTest, SwapsUnderTraffic) {
  const auto runtime = Must(Runtime::Create(TestOptions("sim:chips=1")));
  const Tokens expected = Undisturbed(TinyPath(), 1);
  const LoadRequest load = {.name = "a", .path = TinyPath(), .replace = true};
  ASSERT_OK(runtime->Load(load));
  std::atomic<int> requests = 0;
  ExpectFlat(*runtime, [&](int cycles) {
    const auto ask = [&](const std::stop_token& stop) {
      while (requests++ < kLeastRequests || !stop.stop_requested())
        ASSERT_EQ(Must(Collect(runtime->Generate("a", SeededRequest(1)))), expected);
    };
    const std::array clients = {std::jthread(ask), std::jthread(ask)};
    for (int i = 0; i < cycles; ++i) ASSERT_OK(runtime->Load(load));
  });
}

}  // namespace
}  // namespace berth
