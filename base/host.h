// Facts about this machine and this process.

#ifndef BERTH_BASE_HOST_H_
#define BERTH_BASE_HOST_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace berth {

// An empty variable counts as unset.
std::optional<std::string> EnvironmentVariable(const char* name);

// $XDG_CACHE_HOME, or else ~/.cache.
std::filesystem::path UserCacheFolder();

// The prefix of the program or library that holds this code, which is in its bin or lib.
std::filesystem::path InstallationFolder();

// These two respect the process's affinity and its container's limits.
int UsableCores();
uint64_t UsableMemoryBytes();

// The memory that this process has resident, and the most that it has had.
uint64_t ResidentBytes();
uint64_t PeakResidentBytes();

}  // namespace berth

#endif  // BERTH_BASE_HOST_H_
