#include "server/rpc/method.h"

#include <algorithm>

namespace berth::rpc {
namespace {

class OneRequestHandler final : public Handler {
 public:
  explicit OneRequestHandler(absl::AnyInvocable<absl::StatusOr<Poller>(const Received&)> start)
      : start_(std::move(start)) {}

  bool wants_message() const override { return poller_ == nullptr; }

  absl::Status Take(Received received) override {
    BERTH_ASSIGN_OR_RETURN(poller_, start_(received));
    memory_ = std::move(received.memory);
    return absl::OkStatus();
  }

  absl::Status TakeEnd() override { return Invalid("the call has no request"); }
  absl::StatusOr<Output> Poll() override { return poller_ != nullptr ? poller_() : Output(); }

 private:
  absl::AnyInvocable<absl::StatusOr<Poller>(const Received&)> start_;
  Permit memory_;
  Poller poller_;
};

}  // namespace

Urgency Context::WithDeadline(Urgency urgency) const {
  urgency.deadline = std::min(urgency.deadline, deadline);
  return urgency;
}

Output Output::More(const google::protobuf::Message& message) {
  return {message.SerializeAsString()};
}

Output Output::Last(const google::protobuf::Message& message) {
  return {message.SerializeAsString(), /*is_last=*/true};
}

std::unique_ptr<Handler> ForOneRequest(
    absl::AnyInvocable<absl::StatusOr<Poller>(const Received&)> start) {
  return std::make_unique<OneRequestHandler>(std::move(start));
}

Poller Watch(const Context& context, Poller look) {
  auto subscription =
      std::make_unique<EventFeed::Subscription>(context.gate.events(), context.wake);
  return [&context, look = std::move(look),
          subscription = std::move(subscription)]() mutable -> absl::StatusOr<Output> {
    const bool has_drained = context.gate.has_drained();
    BERTH_ASSIGN_OR_RETURN(Output output, look());
    if (has_drained && !output.message)
      return absl::UnavailableError("the server is shutting down");
    return output;
  };
}

}  // namespace berth::rpc
