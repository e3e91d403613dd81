#include "tests/doubles/workgroup.h"

#include <algorithm>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "tests/doubles/controls.h"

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

constexpr size_t kMostThreads = 128;
constexpr size_t kSavedRegisters = 6;

enum class Stop { kExchange, kBarrier, kEnd };

struct Fiber {
  // Not a power of two, so that the tops do not compete for one set of the cache.
  alignas(16) std::array<void*, 4096 + 72> stack;
  void* pointer;
  Stop stop;
};

using Fibers = std::array<Fiber, kMostThreads>;

}  // namespace

struct Launch::State {
  std::function<void()> kernel;
  uint32_t threads;
  uint32_t group;  // They run backwards, since a device promises no order.
  uint32_t thread = 0;
  bool is_begun = false;    // Whether that group is.
  size_t round = 0;         // The exchanges that this subgroup has made since the last barrier.
  size_t first_rounds = 0;  // And those that the first made.
  Fault fault = Fault::kNone;
  std::span<const Memory* const> memories;
  std::pair<uint64_t, uint64_t> last_block;  // That of the last access, as a start and an end.
  void* scheduler = nullptr;
  std::unique_ptr<Fibers> fibers;
  std::array<std::array<LaneValues, kMostLanes>, 2> exchanged;
};

namespace {

std::mutex mutex;
// These two are guarded by it.
Launch::State* running = nullptr;
std::vector<std::unique_ptr<Fibers>>& SpareFibers() {
  static auto& spare = *new std::vector<std::unique_ptr<Fibers>>;
  return spare;
}

void Yield(Stop stop) {
  Fiber& own = (*running->fibers)[running->thread];
  own.stop = stop;
  BerthSwitchStack(&own.pointer, running->scheduler);
}

void Enter() {
  running->kernel();
  Yield(Stop::kEnd);
}

bool AreTogether(std::span<const Fiber> threads) {
  return std::ranges::all_of(threads,
                             [&](const Fiber& fiber) { return fiber.stop == threads[0].stop; });
}

// Chooses the thread that follows the one that has just stopped. False if threads have diverged.
bool Advance(Launch::State& state) {
  const std::span threads = std::span(*state.fibers).first(state.threads);
  const uint32_t lanes = Lanes();
  if ((++state.thread & (lanes - 1)) != 0) return true;
  const uint32_t first = state.thread - lanes;
  if (!AreTogether(threads.subspan(first, lanes))) return false;
  if (threads[first].stop == Stop::kExchange) {
    ++state.round;
    state.thread = first;
    return true;
  }
  if (first == 0) state.first_rounds = state.round;
  if (std::exchange(state.round, 0) != state.first_rounds) return false;
  if (state.thread < state.threads) return true;
  state.thread = 0;
  state.is_begun = threads[0].stop == Stop::kBarrier;
  return AreTogether(threads);
}

}  // namespace

uint32_t Lanes() {
  static const uint32_t kLanes = Peek("lanes").value_or(32);
  return kLanes;
}

Launch::Launch(uint32_t groups, uint32_t threads, std::function<void()> kernel)
    : state_(new State{.kernel = std::move(kernel), .threads = threads, .group = groups}) {
  const std::lock_guard lock(mutex);
  if (SpareFibers().empty()) SpareFibers().push_back(std::make_unique_for_overwrite<Fibers>());
  state_->fibers = std::move(SpareFibers().back());
  SpareFibers().pop_back();
}

Launch::~Launch() {
  const std::lock_guard lock(mutex);
  SpareFibers().push_back(std::move(state_->fibers));
}

Fault Launch::Run(std::span<const Memory* const> memories) {
  State& state = *state_;
  if (state.threads == 0 || state.threads > kMostThreads || state.threads % Lanes() != 0)
    return Fault::kDivergence;
  const std::lock_guard lock(mutex);
  running = &state;
  state.memories = memories;
  state.last_block = {};
  state.fault = Fault::kNone;
  while (state.is_begun || state.group > 0) {
    if (!std::exchange(state.is_begun, true)) {
      --state.group;
      for (Fiber& fiber : *state.fibers) {
        void** entry = &fiber.stack[fiber.stack.size() - 2];
        *entry = reinterpret_cast<void*>(Enter);
        fiber.pointer = static_cast<void*>(entry - kSavedRegisters);
      }
    }
    BerthSwitchStack(&state.scheduler, (*state.fibers)[state.thread].pointer);
    if (state.fault != Fault::kNone) return state.fault;
    if (!Advance(state)) return Fault::kDivergence;
  }
  return Fault::kNone;
}

uint32_t GroupIndex() { return running->group; }

uint32_t ThreadIndex() { return running->thread; }

void WorkgroupBarrier() { Yield(Stop::kBarrier); }

void Pause() { Require(false, Fault::kPaused); }

const std::array<LaneValues, kMostLanes>& Exchange(const LaneValues& own) {
  auto& all = running->exchanged[running->round % 2];
  all[running->thread & (Lanes() - 1)] = own;
  Yield(Stop::kExchange);
  return all;
}

void CheckAccess(uint64_t address, size_t size) {
  auto& [start, end] = running->last_block;
  for (const Memory* memory : running->memories) {
    if (address >= start && address + size <= end) break;
    auto block = memory->upper_bound(address);
    if (block == memory->begin()) continue;
    --block;
    running->last_block = {block->first, block->first + block->second};
  }
  Require(address >= start && address + size <= end, Fault::kIllegalAddress);
  Require(address % size == 0, Fault::kMisaligned);
}

void Require(bool holds, Fault otherwise) {
  if (holds) return;
  running->fault = otherwise;
  Yield(Stop::kEnd);
}

}  // namespace berth::doubles
