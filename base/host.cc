#include "base/host.h"

#include <pwd.h>
#include <unistd.h>

#include <cstdlib>

namespace berth {

std::optional<std::string> EnvironmentVariable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::filesystem::path UserCacheFolder() {
  if (auto cache = EnvironmentVariable("XDG_CACHE_HOME")) return *cache;
  if (auto home = EnvironmentVariable("HOME")) return std::filesystem::path(*home) / ".cache";
  const passwd* user = getpwuid(getuid());
  return std::filesystem::path(user != nullptr ? user->pw_dir : ".") / ".cache";
}

}  // namespace berth
