#ifndef BERTH_SERVER_ACCESS_REPLACED_UPLOADS_H_
#define BERTH_SERVER_ACCESS_REPLACED_UPLOADS_H_

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "base/mutex.h"

namespace berth {

// The file that a model was loaded from.
struct ModelFile {
  std::string path;
  std::string digest;  // Empty while the load has yet to read the file.
};

// Keeps the old version of an upload that has been replaced, for as long as a model serves it.
//
// The old version is a hard link called PATH.DIGEST. The runtime opens that name when it restores a
// model whose PATH has another digest. Thread-safe.
class ReplacedUploads {
 public:
  // Keeps every version of a path while it lasts. A load holds one, because the runtime may have
  // opened the file without reporting it yet.
  class Hold {
   public:
    Hold(ReplacedUploads& uploads, std::filesystem::path path);
    Hold(const Hold&) = delete;
    ~Hold();

   private:
    ReplacedUploads& uploads_;
    const std::filesystem::path path_;
  };

  // Whether `path` has the form of a kept version's name.
  static bool IsVersion(const std::filesystem::path& path);

  // Takes charge of a version that an earlier server kept.
  void Adopt(const std::filesystem::path& version);
  // Call it before replacing `path`, with a Hold on that. It does nothing unless `path` is a calbin
  // that a model could have loaded.
  absl::Status Keep(const std::filesystem::path& path);
  // Deletes the versions that no model serves. `models` is called only if a version is kept.
  void Collect(absl::FunctionRef<std::vector<ModelFile>()> models);

 private:
  Mutex mutex_;
  std::set<std::filesystem::path> versions_ ABSL_GUARDED_BY(mutex_);
  std::multiset<std::filesystem::path> held_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace berth

#endif  // BERTH_SERVER_ACCESS_REPLACED_UPLOADS_H_
