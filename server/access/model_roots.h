#ifndef BERTH_SERVER_ACCESS_MODEL_ROOTS_H_
#define BERTH_SERVER_ACCESS_MODEL_ROOTS_H_

#include <filesystem>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace berth {

// The folders that clients may load calbins from.
class ModelRoots {
 public:
  static absl::StatusOr<ModelRoots> Create(std::span<const std::string> folders);

  // The real path of a file under a root. `path` is absolute, or relative to a root.
  // A link that leads out of the roots is refused, and no answer tells whether a file
  // outside them exists.
  absl::StatusOr<std::filesystem::path> Resolve(const std::filesystem::path& path) const;

  // The names of the calbins that are directly in a root.
  std::set<std::string> Names() const;

  // With one more root before the others. These two take real paths.
  ModelRoots After(const std::filesystem::path& folder) const;
  bool Overlaps(const std::filesystem::path& folder) const;

 private:
  bool Contains(const std::filesystem::path& path) const;

  std::vector<std::filesystem::path> roots_;
};

}  // namespace berth

#endif  // BERTH_SERVER_ACCESS_MODEL_ROOTS_H_
