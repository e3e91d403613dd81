// Counts what the executor's thread allocates, the simulator's submit() included.

#include <cstdlib>
#include <future>

#include "base/testing.h"
#include "compiler/tiny_model.h"
#include "driver_shim/open_driver.h"
#include "executor/decoder_scheduler.h"
#include "executor/executor.h"

namespace {
thread_local uint64_t allocations = 0;
}  // namespace

#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
// A sanitizer has its own operator new, and calls this for each allocation.
extern "C" void __sanitizer_malloc_hook(const volatile void* /*memory*/, size_t /*size*/) {
  ++allocations;
}
#else
// Not inlined, or GCC takes them for a mismatched pair.
[[gnu::noinline]] void* operator new(size_t size) {
  ++allocations;
  return std::malloc(size);
}
[[gnu::noinline]] void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return operator new(size);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*size*/) noexcept {
  std::free(memory);
}
#endif

namespace berth {
namespace {

TEST(AllocationTest, ASteadyDecodeStepAllocatesNothing) {
  constexpr uint32_t kPages = 200;
  constexpr int kSequences = 32;
  // In jobs. Between them, every sequence grows into new pages, and none starts or ends.
  constexpr int kFrom = 100;
  constexpr int kTo = 400;
  const auto calbin = TinyCalbin();
  const auto driver = Must(OpenDriver("sim:threads=1"));
  const Chip chip = {"sim0-0", driver.get(), 0};
  const Footprint footprint =
      Must(Footprint::Measure(*calbin, 0, chip, kPages + kGoldenPages, kMaxSlots));
  auto model =
      Must(ResidentModel::Load(calbin, {&chip, 1}, {&footprint, 1}, kPages + kGoldenPages));
  ASSERT_OK(model->StartGeneration(1));

  std::vector<std::shared_ptr<Answer>> answers;
  int jobs = 0;
  int overlapped = 0;
  uint64_t before = 0;
  std::promise<uint64_t> steady;
  const auto on_job = [&](const JobRecord& record) {
    for (const auto& answer : answers) answer->NextWithin({});
    overlapped += record.slot == 1 && jobs < kTo ? 1 : 0;
    if (++jobs == kFrom) before = allocations;
    if (jobs == kTo) steady.set_value(allocations - before);
  };
  ChipTurns turns;
  Executor executor(
      std::make_unique<DecoderScheduler>(calbin->manifest(), kPages, /*sampling_threads=*/1), turns,
      {.max_requests = kSequences,
       .queue_timeout = std::chrono::minutes(1),
       .pipeline = {.watchdog = std::chrono::minutes(1), .on_job = on_job}});
  for (int i = 0; i < kSequences; ++i) {
    const SequenceWork work = {
        .prompt = {i, i}, .max_new_tokens = 300, .sampling = {.temperature = 1, .top_p = 0.9}};
    ASSERT_OK(executor.Submit({work, {answers.emplace_back(std::make_shared<Answer>())}}));
  }
  executor.Attach(std::move(model));
  EXPECT_EQ(steady.get_future().get(), 0U);
  model = executor.Detach(/*give_up=*/{}).residence;
  EXPECT_GT(before, 0U);
  EXPECT_GT(overlapped, kTo / 4);
}

}  // namespace
}  // namespace berth
