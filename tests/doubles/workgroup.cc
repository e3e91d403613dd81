#include "tests/doubles/workgroup.h"

#include <algorithm>
#include <mutex>
#include <span>
#include <vector>

// Saves the registers that a call must keep, and goes on from another stack. swapcontext() makes a
// system call each time, and a job switches millions of times.
extern "C" void BerthSwitchStack(void** from, void* to);
asm(R"(
  .text
  .hidden BerthSwitchStack
  .globl BerthSwitchStack
BerthSwitchStack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace berth::doubles {
namespace {

constexpr size_t kMostThreads = 1024;
constexpr size_t kSavedRegisters = 6;

enum class Stop { kExchange, kBarrier, kEnd };

struct Fiber {
  // Not a power of two, so that the tops do not compete for one set of the cache.
  alignas(16) std::array<void*, 4096 + 72> stack;
  void* pointer;
  Stop stop;
};

struct Running {
  const std::function<void()>* kernel;
  const Memory* memory;
  void* scheduler;
  uint32_t group;
  uint32_t thread;
  size_t round;
  Fault fault;
  std::array<std::array<LaneValues, kLanes>, 2> exchanged;
};

std::mutex mutex;
// These two are guarded by it.
std::array<Fiber, kMostThreads> fibers;
Running running;

void Yield(Stop stop) {
  Fiber& own = fibers[running.thread];
  own.stop = stop;
  BerthSwitchStack(&own.pointer, running.scheduler);
}

void Enter() {
  (*running.kernel)();
  Yield(Stop::kEnd);
}

bool AreTogether(std::span<const Fiber> threads) {
  return std::ranges::all_of(threads,
                             [&](const Fiber& fiber) { return fiber.stop == threads[0].stop; });
}

// Up to its next barrier, or its end.
Fault RunSubgroup(uint32_t first) {
  do {
    ++running.round;
    for (running.thread = first; running.thread < first + kLanes; ++running.thread) {
      BerthSwitchStack(&running.scheduler, fibers[running.thread].pointer);
      if (running.fault != Fault::kNone) return running.fault;
    }
    if (!AreTogether(std::span(fibers).subspan(first, kLanes))) return Fault::kDivergence;
  } while (fibers[first].stop == Stop::kExchange);
  return Fault::kNone;
}

Fault RunGroup(std::span<Fiber> threads) {
  for (Fiber& fiber : threads) {
    void** entry = &fiber.stack[fiber.stack.size() - 2];
    *entry = reinterpret_cast<void*>(Enter);
    fiber.pointer = static_cast<void*>(entry - kSavedRegisters);
  }
  do {
    for (uint32_t first = 0; first < threads.size(); first += kLanes) {
      if (const Fault fault = RunSubgroup(first); fault != Fault::kNone) return fault;
    }
    if (!AreTogether(threads)) return Fault::kDivergence;
  } while (threads[0].stop == Stop::kBarrier);
  return Fault::kNone;
}

}  // namespace

Fault Launch(uint32_t groups, uint32_t threads, const Memory& memory,
             const std::function<void()>& kernel) {
  if (threads == 0 || threads > kMostThreads || threads % kLanes != 0) return Fault::kDivergence;
  const std::lock_guard lock(mutex);
  running = {.kernel = &kernel, .memory = &memory};
  // Backwards, since a device promises no order.
  for (running.group = groups; running.group-- > 0;) {
    if (const Fault fault = RunGroup(std::span(fibers).first(threads)); fault != Fault::kNone)
      return fault;
  }
  return Fault::kNone;
}

uint32_t GroupIndex() { return running.group; }

uint32_t ThreadIndex() { return running.thread; }

void WorkgroupBarrier() { Yield(Stop::kBarrier); }

const std::array<LaneValues, kLanes>& Exchange(const LaneValues& own) {
  auto& all = running.exchanged[running.round % 2];
  all[running.thread % kLanes] = own;
  Yield(Stop::kExchange);
  return all;
}

void CheckAccess(uint64_t address, size_t size) {
  auto block = running.memory->upper_bound(address);
  Require(block != running.memory->begin(), Fault::kIllegalAddress);
  --block;
  Require(address + size <= block->first + block->second, Fault::kIllegalAddress);
  Require(address % size == 0, Fault::kMisaligned);
}

void Require(bool holds, Fault otherwise) {
  if (holds) return;
  running.fault = otherwise;
  Yield(Stop::kEnd);
}

}  // namespace berth::doubles
