#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <system_error>

#include "base/host.h"

namespace berth {
namespace {

uint64_t MemoryFigure(std::string_view label) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != label) {
  }
  uint64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

}  // namespace

std::filesystem::path InstallationFolder() {
  static const int kHere = 0;
  Dl_info symbol = {};
  void* object = nullptr;
  dladdr1(&kHere, &symbol, &object, RTLD_DL_LINKMAP);
  // The program itself has no name there.
  const std::string_view library = object != nullptr ? static_cast<link_map*>(object)->l_name : "";
  std::error_code ignored;
  const std::filesystem::path file = library.empty()
                                         ? std::filesystem::read_symlink("/proc/self/exe", ignored)
                                         : std::filesystem::weakly_canonical(library, ignored);
  return file.parent_path().parent_path();
}

int UsableCores() {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                      ? CPU_COUNT(&allowed)
                      : sysconf(_SC_NPROCESSORS_ONLN);
  // The file reads "max 100000" when there is no quota.
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::min(cores, quota / period);
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

uint64_t UsableMemoryBytes() {
  const auto physical = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  uint64_t limit = 0;
  return std::ifstream("/sys/fs/cgroup/memory.max") >> limit ? std::min(physical, limit) : physical;
}

uint64_t ResidentBytes() { return MemoryFigure("VmRSS:"); }

// getrusage() would count the parent's memory from before exec().
uint64_t PeakResidentBytes() { return MemoryFigure("VmHWM:"); }

}  // namespace berth
