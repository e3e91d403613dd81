#include <dlfcn.h>
#include <libproc.h>
#include <sys/resource.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "base/host.h"

namespace berth {
namespace {

uint64_t Setting(const char* name) {
  uint64_t value = 0;
  size_t size = sizeof(value);
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? value : 0;
}

}  // namespace

std::filesystem::path InstallationFolder() {
  static const int kHere = 0;
  Dl_info symbol = {};
  std::error_code ignored;
  return std::filesystem::weakly_canonical(dladdr(&kHere, &symbol) != 0 ? symbol.dli_fname : "",
                                           ignored)
      .parent_path()
      .parent_path();
}

// The fast ones, since every command waits for its slowest thread.
int UsableCores() { return std::max(static_cast<int>(Setting("hw.perflevel0.logicalcpu")), 1); }

uint64_t UsableMemoryBytes() { return Setting("hw.memsize"); }

uint64_t ResidentBytes() {
  proc_taskinfo task = {};
  proc_pidinfo(getpid(), PROC_PIDTASKINFO, 0, &task, sizeof(task));
  return task.pti_resident_size;
}

uint64_t PeakResidentBytes() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

}  // namespace berth
