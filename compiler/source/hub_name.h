// The ways to name a model on the hub.

#ifndef BERTH_COMPILER_SOURCE_HUB_NAME_H_
#define BERTH_COMPILER_SOURCE_HUB_NAME_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace berth {

struct HubName {
  // Takes `[OWNER/]NAME[@REVISION][:TAG]`, or the address of a model's page, folder or file on the
  // hub. `revision` may be empty; if both name one, they must agree. Fails with kNotFound for text
  // that can only have been meant as a local path.
  static absl::StatusOr<HubName> Parse(std::string_view text, std::string_view revision);

  std::string id;
  std::string revision;  // A branch, a tag or a commit. It is safe as a relative path.
  std::string folder;    // Within the repository. Empty, or it ends with a slash.
  // Chooses among GGUF files: a type such as Q4_K_M, or a file's path in the repository.
  std::optional<std::string> tag;
};

// Whether `path` is printable, relative, and stays inside its folder. Names that come from a
// model's files or from the network must pass before they become paths.
bool IsInsideFolder(std::string_view path);

}  // namespace berth

#endif  // BERTH_COMPILER_SOURCE_HUB_NAME_H_
