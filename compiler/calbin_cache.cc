#include "compiler/calbin_cache.h"

#include "base/hash.h"
#include "base/host.h"
#include "base/status.h"
#include "base/version.h"
#include "calbin/calbin.h"

namespace berth {

namespace fs = std::filesystem;

// Raised when the same files come to give another calbin, so that none from before is used again.
constexpr int kCacheGeneration = 3;

absl::StatusOr<fs::path> CachedCalbin(std::string_view name, std::string_view key,
                                      absl::FunctionRef<absl::Status(const fs::path&)> compile) {
  const std::string digest =
      HexDigest(AsBytes(absl::StrCat(kVersion, " ", kCacheGeneration, " ", key)));
  fs::path path = UserCacheFolder() / "berth/calbins" / absl::StrCat(name, "-", digest, ".calbin");
  if (Calbin::Open(path).ok()) return path;
  BERTH_RETURN_IF_ERROR(CreateFolders(path.parent_path()));
  BERTH_RETURN_IF_ERROR(compile(path));
  return path;
}

}  // namespace berth
