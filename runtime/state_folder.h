#ifndef BERTH_RUNTIME_STATE_FOLDER_H_
#define BERTH_RUNTIME_STATE_FOLDER_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "base/file.h"
#include "proto/state.pb.h"

namespace berth {

// A server's durable state: one file, replaced whole, so that a crash at any moment
// leaves the old state or the new. Not thread-safe.
class StateFolder {
 public:
  static constexpr uint32_t kFormatVersion = 1;

  // Creates the folder if need be, and locks it. A refusal names the holder.
  static absl::StatusOr<StateFolder> Open(const std::filesystem::path& folder);

  // Empty for a new folder. A file that is damaged or from a newer Berth is an error,
  // and is left as it is.
  absl::StatusOr<state::State> Read() const;

  // It is on disk when this returns.
  absl::Status Write(state::State state);

 private:
  StateFolder(std::filesystem::path path, File lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}

  std::filesystem::path path_;
  File lock_;
  std::string written_;  // Serialized, to skip a write that would change nothing.
};

}  // namespace berth

#endif  // BERTH_RUNTIME_STATE_FOLDER_H_
