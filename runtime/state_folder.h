#ifndef BERTH_RUNTIME_STATE_FOLDER_H_
#define BERTH_RUNTIME_STATE_FOLDER_H_

#include <cstdint>
#include <filesystem>
#include <utility>

#include "absl/status/statusor.h"
#include "base/file.h"
#include "proto/state.pb.h"

namespace berth {

// The files of a server's durable state. state.json is a snapshot, which is replaced whole.
// journal.jsonl has the changes since, so that one change costs one small write however large the
// node is. A crash at any moment leaves the state before a write or the state after it.
// Not thread-safe.
class StateFolder {
 public:
  static constexpr uint32_t kFormatVersion = 2;

  // Creates the folder if need be, and locks it. A refusal names the holder.
  static absl::StatusOr<StateFolder> Open(const std::filesystem::path& folder);

  // The snapshot with the journal applied, in the format that it was written in. It is empty for a
  // new folder. A file that is damaged or from a newer Berth is an error, and is left as it is.
  absl::StatusOr<state::State> Read();

  // Both have reached the disk when they return, and change nothing if they fail.
  // The first snapshot over an older format keeps that file as state-vN.json.
  absl::Status WriteSnapshot(state::State state);
  // It needs a snapshot to have been written since Open(), and since any failure.
  absl::Status Append(const state::Change& change);

  uint64_t journal_bytes() const { return journal_bytes_; }

 private:
  StateFolder(std::filesystem::path folder, File lock)
      : folder_(std::move(folder)), lock_(std::move(lock)) {}
  absl::StatusOr<state::State> ReadSnapshot() const;
  absl::StatusOr<state::State> Replay(state::State snapshot) const;

  std::filesystem::path folder_;
  File lock_;
  uint32_t version_on_disk_ = 0;  // 0 if there is no snapshot.
  uint64_t journal_bytes_ = 0;
};

}  // namespace berth

#endif  // BERTH_RUNTIME_STATE_FOLDER_H_
