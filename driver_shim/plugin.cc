#include "driver_shim/plugin.h"

#include <dlfcn.h>

#include <cstring>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/file.h"
#include "base/host.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {
namespace {

namespace fs = std::filesystem;

absl::Status CheckTable(const berth_driver_api* api) {
  if (api == nullptr) return Invalid("it returned no table of calls");
  if (api->abi_major != BERTH_ABI_MAJOR) {
    return Unimplemented("it has ABI version ", api->abi_major, ", and this Berth has version ",
                         BERTH_ABI_MAJOR);
  }
  if (!BERTH_HAS_MEMBER(berth_driver_api, api, reset)) return Invalid("its table is too short");
  // The required calls are consecutive pointers.
  for (size_t at = offsetof(berth_driver_api, open); at <= offsetof(berth_driver_api, reset);
       at += sizeof(void*)) {
    uintptr_t call = 0;
    std::memcpy(&call, reinterpret_cast<const char*>(api) + at, sizeof(call));
    if (call == 0) return Invalid("the required call at byte ", at, " of its table is null");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<fs::path> FindDriverFile(std::string_view file) {
  std::vector<std::string> folders =
      absl::StrSplit(EnvironmentVariable("BERTH_DRIVER_PATH").value_or(""), ':', absl::SkipEmpty());
  folders.push_back(InstallationFolder() / "lib/berth/drivers");
  for (const std::string& folder : folders) {
    if (Exists(fs::path(folder) / file)) return fs::path(folder) / file;
  }
  return Error(absl::StatusCode::kNotFound, "there is no ", Printable(file), " in ",
               Printable(absl::StrJoin(folders, " or ")));
}

absl::StatusOr<fs::path> FindPlugin(const DriverSpec& spec) {
  if (!spec.is_path()) return FindDriverFile(absl::StrCat("libberth_", spec.plugin, ".so"));
  // Without a folder in it, dlopen() would search the system's libraries.
  return fs::path(".") / spec.plugin;
}

absl::StatusOr<const berth_driver_api*> LoadPlugin(const fs::path& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return Invalid(Printable(dlerror()));
  auto* entry =
      reinterpret_cast<decltype(&berth_get_driver_api)>(dlsym(library, "berth_get_driver_api"));
  if (entry == nullptr) return Invalid("it is not a Berth plugin: it has no berth_get_driver_api");
  const berth_driver_api* api = entry();
  BERTH_RETURN_IF_ERROR(CheckTable(api));
  return api;
}

}  // namespace berth
