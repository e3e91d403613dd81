#ifndef BERTH_SERVER_RPC_CALL_H_
#define BERTH_SERVER_RPC_CALL_H_

#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "base/mutex.h"
#include "server/rpc/method.h"
#include "server/rpc/outbox.h"

namespace berth::rpc {

// What the transport knows before it has read a message.
struct Headers {
  Evidence evidence;
  Time deadline = Time::max();
  Protocol protocol = Protocol::kGrpc;  // The terms that errors use.
};

// A message as it arrived.
struct Payload {
  std::string bytes;
  bool is_compressed = false;
};

// Runs one call of a method. While the call waits, for its client or for a model, it holds no
// thread. Each piece of news puts it on a queue of its owner's, where it decodes a message, polls
// its handler, and leaves again.
//
// The transport keeps it in a shared_ptr until Transport::End() and any read have completed. It
// may call it from any thread, and none of those calls waits.
class Call : public std::enable_shared_from_this<Call> {
 public:
  // The most that a method without a role takes in one message.
  static constexpr size_t kMaxOpenMessageBytes = 4 << 10;

  // `gate`, `method` and `transport` must last until the call has finished.
  Call(const Gate& gate, const Method& method, Transport& transport, Headers headers);

  // Checks the caller's credential, role and limits, and only then asks the transport for a
  // message. A method without a role runs on `open_queue`, which no owner's calls use.
  void Start(WorkQueue& open_queue);

  // Null when the client has sent its last message, or has left.
  void OnRead(std::optional<Payload> payload);
  void OnWritten(bool ok);
  // The client has left, its deadline has passed, or the server is closing.
  void Cancel();

 private:
  absl::Status Admit(WorkQueue& open_queue);
  void Wake();
  // One turn on the queue.
  void Run();
  // Gives the last output, if the call has come to that.
  absl::StatusOr<Output> Advance();
  absl::StatusOr<Received> Decode(Payload payload) const;
  void ReadIfWanted();
  // Each turn ends with one of these two.
  void Sleep();
  void End(std::optional<std::string> last, const absl::Status& status);

  const Method& method_;
  Transport& transport_;
  const Protocol protocol_;
  std::stop_source cancellation_;
  Outbox outbox_;

  // Only the thread whose turn it is uses these.
  Context context_;
  std::optional<OpenCall> logged_;  // Only for a method with a role.
  WorkQueue* queue_ = nullptr;
  Permit permit_;
  std::unique_ptr<Handler> handler_;
  bool may_read_ = true;  // No read is under way, and the client has not ended.

  Mutex mutex_;
  // It is queued or running, or has ended. Start() is its first turn.
  bool has_turn_ ABSL_GUARDED_BY(mutex_) = true;
  bool has_news_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_read_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<Payload> payload_ ABSL_GUARDED_BY(mutex_);  // What was read.
};

}  // namespace berth::rpc

#endif  // BERTH_SERVER_RPC_CALL_H_
