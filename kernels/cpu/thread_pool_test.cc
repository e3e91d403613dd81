#include "kernels/cpu/thread_pool.h"

#include <latch>

#include "base/testing.h"

namespace berth::cpu {
namespace {

TEST(ThreadPoolTest, RunsEveryTaskOnceInEveryRound) {
  ThreadPool pool(4);
  for (size_t round = 0; round < 3000; ++round) {
    std::vector<int> runs(round % 37);
    pool.Run(runs.size(), [&](size_t task, size_t /*thread*/) { ++runs[task]; });
    ASSERT_THAT(runs, testing::Each(1));
  }
}

TEST(ThreadPoolTest, TasksRunSideBySideOnDistinctThreads) {
  ThreadPool pool(3);
  std::latch all_started(3);
  std::vector<size_t> threads(3);
  pool.Run(3, [&](size_t task, size_t thread) {
    threads[task] = thread;
    all_started.arrive_and_wait();
  });
  EXPECT_THAT(threads, testing::UnorderedElementsAre(0, 1, 2));
}

}  // namespace
}  // namespace berth::cpu
