#include "server/rpc/call.h"

#include <utility>

#include "server/limits.h"
#include "server/rpc/decode.h"

namespace berth::rpc {

Call::Call(const Gate& gate, const Method& method, Transport& transport, Headers headers)
    : method_(method),
      transport_(transport),
      protocol_(headers.protocol),
      outbox_(transport),
      context_{.gate = gate,
               .evidence = std::move(headers.evidence),
               .deadline = headers.deadline,
               .cancellation = cancellation_.get_token(),
               .wake = [this] { Wake(); }} {}

void Call::Start(WorkQueue& open_queue) {
  if (const absl::Status admitted = Admit(open_queue); !admitted.ok())
    return End(std::nullopt, admitted);
  handler_ = method_.new_handler(context_);
  ReadIfWanted();
  Sleep();
}

absl::Status Call::Admit(WorkQueue& open_queue) {
  queue_ = &open_queue;
  if (method_.role) {
    logged_.emplace(context_.gate.calls(), "grpc", method_.name, context_.evidence);
    BERTH_ASSIGN_OR_RETURN(Session session, context_.gate.Admit(context_.evidence));
    logged_->set_caller(session.caller());
    BERTH_RETURN_IF_ERROR(session.Need(*method_.role));
    BERTH_ASSIGN_OR_RETURN(permit_, session.account().Enter(method_.kind));
    queue_ = &session.account().queue(method_.kind);
    context_.session = std::make_unique<Session>(std::move(session));
  }
  return queue_->Start();
}

void Call::OnRead(std::optional<Payload> payload) {
  {
    const MutexLock lock(mutex_);
    has_read_ = true;
    payload_ = std::move(payload);
  }
  Wake();
}

void Call::OnWritten(bool ok) {
  const bool has_room_again = outbox_.OnWritten(ok);
  if (!ok) return Cancel();
  if (has_room_again) Wake();
}

void Call::Cancel() {
  cancellation_.request_stop();
  Wake();
}

void Call::Wake() {
  {
    const MutexLock lock(mutex_);
    has_news_ = true;
    if (std::exchange(has_turn_, true)) return;
  }
  queue_->Post([call = shared_from_this()] { call->Run(); });
}

void Call::Sleep() {
  {
    const MutexLock lock(mutex_);
    has_turn_ = false;
    if (!has_news_) return;
  }
  // It goes to the back of the queue, so that a busy call cannot keep a thread.
  Wake();
}

void Call::Run() {
  absl::StatusOr<Output> output = Advance();
  if (!output.ok()) return End(std::nullopt, output.status());
  if (output->is_last) return End(std::move(output->message), absl::OkStatus());
  ReadIfWanted();
  Sleep();
}

absl::StatusOr<Output> Call::Advance() {
  bool has_read = false;
  std::optional<Payload> payload;
  {
    const MutexLock lock(mutex_);
    has_news_ = false;
    has_read = std::exchange(has_read_, false);
    payload.swap(payload_);
  }
  if (cancellation_.stop_requested()) return absl::CancelledError("the client left");
  if (payload) {
    BERTH_ASSIGN_OR_RETURN(Received received, Decode(*std::move(payload)));
    BERTH_RETURN_IF_ERROR(handler_->Take(std::move(received)));
    may_read_ = true;
  } else if (has_read) {
    BERTH_RETURN_IF_ERROR(handler_->TakeEnd());
  }
  while (outbox_.HasRoom()) {
    BERTH_ASSIGN_OR_RETURN(Output output, handler_->Poll());
    if (output.is_last || !output.message) return output;
    outbox_.Add(*std::move(output.message));
  }
  return Output();
}

absl::StatusOr<Received> Call::Decode(Payload payload) const {
  const size_t limit = method_.role ? kMaxMessageBytes : kMaxOpenMessageBytes;
  if (payload.bytes.size() > limit) {
    return Error(absl::StatusCode::kResourceExhausted, "the message has ",
                 FormatBytes(payload.bytes.size()), ", and the limit is ", FormatBytes(limit));
  }
  if (payload.is_compressed) {
    BERTH_ASSIGN_OR_RETURN(payload.bytes, Inflate(payload.bytes, limit));
  }
  const google::protobuf::Descriptor& type = *method_.request_type->GetDescriptor();
  BERTH_ASSIGN_OR_RETURN(const uint64_t size, ParsedSize(payload.bytes, type));
  Received received;
  if (context_.session != nullptr) {
    BERTH_ASSIGN_OR_RETURN(received.memory, context_.session->account().ReserveMemory(size));
  }
  received.message.reset(method_.request_type->New());
  if (!received.message->ParseFromString(payload.bytes))
    return Invalid("the message is not a valid ", type.name(), ". Its text must be UTF-8.");
  return received;
}

void Call::ReadIfWanted() {
  if (!may_read_ || !handler_->wants_message() || !outbox_.HasRoom()) return;
  may_read_ = false;
  transport_.Read();
}

// Once the transport has finished, the gate may go at any moment. So everything that refers to the
// gate or to an account goes first.
void Call::End(std::optional<std::string> last, const absl::Status& status) {
  handler_.reset();
  context_.session.reset();
  if (logged_) logged_->set_status(status);
  logged_.reset();
  outbox_.Close(std::move(last), InTermsOf(protocol_, status), std::move(permit_));
}

}  // namespace berth::rpc
