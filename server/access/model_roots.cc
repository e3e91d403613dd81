#include "server/access/model_roots.h"

#include <algorithm>
#include <system_error>

#include "absl/strings/str_join.h"
#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"

namespace berth {

namespace fs = std::filesystem;

absl::StatusOr<ModelRoots> ModelRoots::Create(std::span<const std::string> folders) {
  ModelRoots result;
  for (const std::string& folder : folders) {
    if (!IsFolder(folder)) return Invalid("the model root ", Quoted(folder), " is not a folder");
    std::error_code ignored;
    result.roots_.push_back(fs::canonical(folder, ignored));
  }
  return result;
}

bool ModelRoots::Contains(const fs::path& path) const {
  return std::ranges::any_of(roots_, [&](const fs::path& root) {
    return std::ranges::mismatch(root, path).in1 == root.end();
  });
}

std::set<std::string> ModelRoots::Names() const {
  std::set<std::string> names;
  for (const fs::path& root : roots_) {
    std::error_code error;
    for (fs::directory_iterator entry(root, error), end; entry != end; entry.increment(error)) {
      if (entry->path().extension() == ".calbin")
        names.insert(Printable(entry->path().stem().native()));
    }
  }
  return names;
}

ModelRoots ModelRoots::After(const fs::path& folder) const {
  ModelRoots result = *this;
  result.roots_.insert(result.roots_.begin(), folder);
  return result;
}

bool ModelRoots::Overlaps(const fs::path& folder) const {
  const ModelRoots other = ModelRoots().After(folder);
  return Contains(folder) ||
         std::ranges::any_of(roots_, [&](const fs::path& root) { return other.Contains(root); });
}

absl::StatusOr<fs::path> ModelRoots::Resolve(const fs::path& path) const {
  if (roots_.empty()) {
    return absl::PermissionDeniedError(
        "this server has no model root, so it loads nothing for clients. Start it with "
        "--model-root FOLDER or --upload-dir FOLDER.");
  }
  bool is_inside = false;
  for (const fs::path& root : roots_) {
    std::error_code error;
    fs::path real = fs::weakly_canonical(root / path, error);
    if (error || !Contains(real)) continue;
    // Only a whole path that exists has had all of its links resolved.
    if (real == fs::canonical(root / path, error)) return real;
    is_inside = true;
  }
  const std::string roots = absl::StrJoin(
      roots_, ", ", [](std::string* out, const fs::path& root) { *out += Quoted(root.native()); });
  if (is_inside) {
    return Error(absl::StatusCode::kNotFound, Quoted(path.native()),
                 " does not exist under the server's model roots (", roots, ")");
  }
  return Error(absl::StatusCode::kPermissionDenied, Quoted(path.native()),
               " is outside the server's model roots (", roots,
               "). Move it there, upload it, or start the server with another --model-root.");
}

}  // namespace berth
