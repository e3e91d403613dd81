// What the CUDA double knows: its objects, and the rules that hold for every call.

#ifndef BERTH_TESTS_DOUBLES_CUDA_STATE_H_
#define BERTH_TESTS_DOUBLES_CUDA_STATE_H_

#include <cuda.h>

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "tests/doubles/cards.h"
#include "tests/doubles/kernels.h"
#include "tests/doubles/workgroup.h"

namespace berth::doubles::cuda {

struct Context {
  int card = 0;
  int retains = 0;
  Memory memory;  // On the device, and pinned.
  uint64_t used_bytes = 0;
  std::set<const Context*> peers;  // Those whose memory its kernels reach.
};

struct Object {
  virtual ~Object() = default;
  Context* context = nullptr;
};

struct Block : Object {
  ~Block() override { std::free(bytes); }
  void* bytes = nullptr;
  bool is_pinned = false;
};

struct Module : Object {};

// One that gives CUDA_ERROR_NOT_READY is called again later.
using Step = std::function<CUresult()>;

// Steps run only when the host waits for them, or for something that was made to wait for them. So
// work that is not ordered goes wrong every time.
struct Queue {
  std::deque<Step> steps;
  uint64_t finished = 0;
};

struct Mark {
  std::shared_ptr<Queue> queue;
  uint64_t count = 0;
};

struct Graph : Object {
  std::vector<Step> steps;
};

struct Executable : Object {
  std::vector<Step> steps;
};

struct Stream : Object {
  struct Capture {
    std::thread::id thread = std::this_thread::get_id();
    bool is_global = false;
    bool is_broken = false;
    std::vector<Step> steps;
  };
  Mark End() const { return {queue, queue->finished + queue->steps.size()}; }

  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  std::optional<Capture> capture;
};

struct Event : Object {
  Mark mark;
  bool was_queried = false;
};

// All of it is guarded by `mutex`.
struct State {
  std::mutex mutex;
  bool is_initialized = false;
  CUresult sticky = CUDA_SUCCESS;
  std::vector<int> visible;                  // The card of each of CUDA's devices.
  std::array<Context, kMostCards> contexts;  // By device.
  std::map<const void*, std::unique_ptr<Object>> objects;
};

// It is never destroyed, since a driver's threads may outlast the process's own end.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
inline State& state = *new State;
inline thread_local Context* current = nullptr;

// Ends the call.
[[noreturn]] inline void Refuse(CUresult result, std::string_view rule) {
  Violation(rule);
  throw result;  // NOLINT(misc-throw-by-value-catch-by-reference)
}

template <typename T>
T& Find(const void* handle) {
  const auto found = state.objects.find(handle);
  T* object = found != state.objects.end() ? dynamic_cast<T*>(found->second.get()) : nullptr;
  if (object == nullptr)
    Refuse(CUDA_ERROR_INVALID_HANDLE, "a handle is not that of a live object of its kind");
  if (object->context != current)
    Refuse(CUDA_ERROR_INVALID_HANDLE, "an object is used in another context");
  return *object;
}

template <typename T, typename Handle>
T& Create(Handle* handle) {
  auto object = std::make_unique<T>();
  T& result = *object;
  result.context = current;
  *handle = reinterpret_cast<Handle>(&result);
  state.objects[&result] = std::move(object);
  return result;
}

template <typename T>
void Destroy(const void* handle) {
  Find<T>(handle);
  state.objects.erase(handle);
}

// The calls that need a current context, each as its name without "cu", its version and itself.
struct Call {
  std::string_view name;
  int version;
  void* function;
};
std::vector<Call> ContextCalls();

// Turns `body`, a lambda without captures, into a call with the signature `Pointer`.
template <typename Pointer, bool kNeedsContext, typename Body>
void* Wrap(Body /*body*/) {
  const Pointer function = [](auto... arguments) -> CUresult {
    const std::lock_guard lock(state.mutex);
    try {
      if (!state.is_initialized) Refuse(CUDA_ERROR_NOT_INITIALIZED, "cuInit comes first");
      if (kNeedsContext && state.sticky != CUDA_SUCCESS) return state.sticky;
      if (kNeedsContext && current == nullptr)
        Refuse(CUDA_ERROR_INVALID_CONTEXT, "the thread has no current context");
      if (kNeedsContext && current->retains == 0)
        Refuse(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context is destroyed");
      if constexpr (std::is_void_v<decltype(Body()(arguments...))>) {
        Body()(arguments...);
        return CUDA_SUCCESS;
      } else {
        return Body()(arguments...);
      }
    } catch (const CUresult& result) {
      return result;
    }
  };
  return reinterpret_cast<void*>(function);
}

}  // namespace berth::doubles::cuda

#endif  // BERTH_TESTS_DOUBLES_CUDA_STATE_H_
