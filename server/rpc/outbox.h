#ifndef BERTH_SERVER_RPC_OUTBOX_H_
#define BERTH_SERVER_RPC_OUTBOX_H_

#include <cstddef>
#include <deque>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "base/mutex.h"
#include "server/admission/account.h"

namespace berth::rpc {

// The network's side of one call. No function waits. At most one read and one write are under way
// at a time, and Call::OnRead() and Call::OnWritten() report their ends.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual void Read() = 0;
  virtual void Write(std::string message) = 0;
  // Sends `last`, if there is one, and the status. It comes exactly once, when no write is under
  // way, and the transport is not used afterwards.
  virtual void End(std::optional<std::string> last, const absl::Status& status) = 0;
};

// A call's responses on their way to the client, in order, and then its status. Thread-safe.
class Outbox {
 public:
  // A client that is this far behind gets no more until it reads.
  static constexpr size_t kRoomBytes = 64 << 10;

  explicit Outbox(Transport& transport) : transport_(transport) {}

  // After false, a later OnWritten() returns true once there is room again.
  bool HasRoom();
  void Add(std::string message);
  // Ends the call after the messages so far. `permit` is given back just before the status is sent,
  // so a client that does not read stays counted, and one that has its status is not.
  void Close(std::optional<std::string> last, absl::Status status, Permit permit);

  // If the write failed, the client has left, and the other messages are dropped.
  bool OnWritten(bool ok);

 private:
  // Starts the next write or the finish, unless a write is under way.
  void Send() ABSL_LOCKS_EXCLUDED(mutex_);

  Transport& transport_;
  Mutex mutex_;
  std::deque<std::string> messages_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;  // Of those, and of the one that is being written.
  size_t bytes_in_write_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_busy_ ABSL_GUARDED_BY(mutex_) = false;  // It is writing, or has finished.
  bool is_room_awaited_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_broken_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<absl::Status> status_ ABSL_GUARDED_BY(mutex_);
  Permit permit_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace berth::rpc

#endif  // BERTH_SERVER_RPC_OUTBOX_H_
