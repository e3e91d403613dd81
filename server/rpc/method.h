// How a gRPC method is written. A method never waits for a model or for its client: it is polled,
// says that it has nothing yet, and calls Context::wake when that may have changed.

#ifndef BERTH_SERVER_RPC_METHOD_H_
#define BERTH_SERVER_RPC_METHOD_H_

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "base/status.h"
#include "google/protobuf/message.h"
#include "server/access/gate.h"
#include "server/protocol_terms.h"

namespace berth::rpc {

// What a method knows of its call. It outlives the method's Handler.
struct Context {
  // So that the scheduler knows of the call's own deadline too.
  Urgency WithDeadline(Urgency urgency) const;
  // For a call that blocks until a change is done.
  Wait wait() const { return {deadline, cancellation}; }

  const Gate& gate;
  Evidence evidence;  // A call that stays open is admitted again, so it ends with its credential.
  std::unique_ptr<Session> session;  // Null for a method that needs no credential.
  Time deadline = Time::max();
  std::stop_token cancellation;
  // Has the handler polled soon. It is quick, and any thread may call it until the handler has been
  // destroyed.
  std::function<void()> wake;
};

// A client's message, of the method's request type.
struct Received {
  template <typename Request>
  const Request& As() const {
    return google::protobuf::DownCastMessage<Request>(*message);
  }

  std::unique_ptr<google::protobuf::Message> message;
  Permit memory;  // Keep it as long as the message, or a copy of its contents.
};

// What a poll gives. With neither a message nor the end, there is nothing to send yet.
struct Output {
  static Output More(const google::protobuf::Message& message);
  static Output Last(const google::protobuf::Message& message);

  std::optional<std::string> message;
  bool is_last = false;
};

// One call. Its functions run one at a time, on the threads of the caller's owner, and an error
// from any of them ends the call. Its constructor runs on the transport's thread, and must be
// quick.
class Handler {
 public:
  virtual ~Handler() = default;

  // No message is read while this is false. It is asked after each round of polls.
  virtual bool wants_message() const { return true; }
  virtual absl::Status Take(Received received) = 0;
  // The client will send no more.
  virtual absl::Status TakeEnd() = 0;
  // Called until it has nothing to send, unless the client is behind with its reading.
  virtual absl::StatusOr<Output> Poll() = 0;
};

struct Method {
  std::string name;
  // Checked before a message is read. A method with none is open to all, and takes small messages.
  std::optional<Role> role;
  CallKind kind;
  const google::protobuf::Message* request_type;
  std::function<std::unique_ptr<Handler>(const Context&)> new_handler;
};

struct Service {
  std::string name;  // With its package.
  Protocol protocol;
  std::vector<Method> methods;
};

// The responses to one request, as Handler::Poll() gives them.
using Poller = absl::AnyInvocable<absl::StatusOr<Output>()>;

// A handler that reads one request, and gives it to `start`. The request goes when that returns.
std::unique_ptr<Handler> ForOneRequest(
    absl::AnyInvocable<absl::StatusOr<Poller>(const Received&)> start);

// A method with one request, whose responses come later.
template <typename Request>
Method Polled(std::string name, std::optional<Role> role, CallKind kind,
              absl::StatusOr<Poller> (*start)(const Context&, const Request&)) {
  return {std::move(name), role, kind, &Request::default_instance(),
          [start](const Context& context) {
            return ForOneRequest([start, &context](const Received& received) {
              return start(context, received.As<Request>());
            });
          }};
}

// A method whose one response is what `answer` returns. That may block only in a load or in
// maintenance, and must then honour Context::wait().
template <typename Request, typename Response>
Method Unary(std::string name, std::optional<Role> role, CallKind kind,
             absl::StatusOr<Response> (*answer)(const Context&, const Request&)) {
  return {
      std::move(name), role, kind, &Request::default_instance(), [answer](const Context& context) {
        return ForOneRequest([answer,
                              &context](const Received& received) -> absl::StatusOr<Poller> {
          BERTH_ASSIGN_OR_RETURN(const Response response, answer(context, received.As<Request>()));
          return [last = Output::Last(response)]() mutable { return std::move(last); };
        });
      }};
}

// A method with a stream of requests. `Stream` is a Handler that is made from the Context.
template <typename Request, typename Stream>
Method Streaming(std::string name, std::optional<Role> role, CallKind kind) {
  return {std::move(name), role, kind, &Request::default_instance(),
          [](const Context& context) { return std::make_unique<Stream>(context); }};
}

// Polls `look` after each of the node's events, and at least once in EventFeed::kTick. The call
// ends when the node has drained and `look` has nothing more to send.
Poller Watch(const Context& context, Poller look);

}  // namespace berth::rpc

#endif  // BERTH_SERVER_RPC_METHOD_H_
