// The simulator with one bug, which $BERTH_BUG names. A bug patches the table of calls.

#ifndef BERTH_TESTS_CONFORMANCE_BROKEN_WRAPPER_H_
#define BERTH_TESTS_CONFORMANCE_BROKEN_WRAPPER_H_

#include <functional>

#include "base/bytes.h"
#include "driver_shim/abi.h"

namespace berth::broken {

bool AddBug(const char* name, void (*plant)(berth_driver_api& api)) noexcept;

#define BUG(name)                                                      \
  void Plant##name(berth_driver_api& api);                             \
  [[maybe_unused]] const bool kHas##name = AddBug(#name, Plant##name); \
  void Plant##name([[maybe_unused]] berth_driver_api& api)

const berth_driver_api& Sim();

// Hands a completion to the host.
void Deliver(const berth_completion& completion);

// The simulator's completions go to `handle`, and not to the host.
void InterceptCompletions(berth_driver_api& api, std::function<void(berth_completion)> handle);

void RewriteCommands(berth_driver_api& api, void (*rewrite)(Command&));
void RewritePlans(berth_driver_api& api, void (*rewrite)(PlanPart&));

// One command of a job that is about to run.
struct Sight {
  // Empty unless the operand is in the input.
  template <typename T>
  std::span<T> Operand(size_t index) const {
    return MutableViewAs<T>(BytesOf(index));
  }
  MutableBytes BytesOf(size_t index) const;

  const Command& command;
  size_t logical_chip;
  const berth_plan* plan;
  MutableBytes input;
};

// The job sees its input as `distort` leaves it, which is how a kernel misreads an operand.
void DistortInputs(berth_driver_api& api, void (*distort)(const Sight&));

}  // namespace berth::broken

#endif  // BERTH_TESTS_CONFORMANCE_BROKEN_WRAPPER_H_
