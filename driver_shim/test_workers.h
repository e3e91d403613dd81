// For tests on Linux: finds this process's workers, and stops them as an operator might.

#ifndef BERTH_DRIVER_SHIM_TEST_WORKERS_H_
#define BERTH_DRIVER_SHIM_TEST_WORKERS_H_

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/log/check.h"

namespace berth {

// Oldest first, which is the order of their chips until one is replaced.
inline std::vector<pid_t> WorkerIds() {
  std::vector<pid_t> ids;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    pid_t id = 0;
    pid_t parent = 0;
    std::string name;
    char state = 0;
    std::ifstream(entry.path() / "stat") >> id >> name >> state >> parent;
    if (name == "(berth-worker)" && parent == getpid()) ids.push_back(id);
  }
  // Ids wrap around, so they are counted from this process's own.
  std::ranges::sort(ids, {}, [](pid_t id) { return static_cast<uint32_t>(id - getpid()); });
  return ids;
}

// Returns once all of the worker's threads have stopped.
inline void Freeze(pid_t worker) {
  CHECK_EQ(kill(worker, SIGSTOP), 0);
  siginfo_t stop = {};
  CHECK_EQ(waitid(P_PID, worker, &stop, WSTOPPED | WNOWAIT), 0);
}

// Stops this whole process, and returns when it has been continued after `time`.
inline void PauseThisProcess(std::chrono::milliseconds time) {
  const pid_t self = getpid();
  const auto microseconds = static_cast<useconds_t>(time.count() * 1000);
  const pid_t child = fork();
  CHECK_GE(child, 0);
  if (child == 0) {
    kill(self, SIGSTOP);
    usleep(microseconds);
    kill(self, SIGCONT);
    _exit(0);
  }
  CHECK_EQ(waitpid(child, nullptr, 0), child);
}

}  // namespace berth

#endif  // BERTH_DRIVER_SHIM_TEST_WORKERS_H_
