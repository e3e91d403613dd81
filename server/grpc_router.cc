#include "server/grpc_router.h"

#include <grpc/byte_buffer.h>

#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/strings/str_replace.h"
#include "base/utf8.h"
#include "runtime/request_id.h"
#include "server/rpc/call.h"

namespace berth {
namespace {

rpc::Headers HeadersOf(const grpc::CallbackServerContext& context, Protocol protocol) {
  const auto& metadata = context.client_metadata();
  const std::string peer = context.peer();
  rpc::Headers headers = {
      .evidence = {.peer = absl::StrReplaceAll(
                       peer, {{"ipv4:", ""}, {"ipv6:", ""}, {"%5B", "["}, {"%5D", "]"}}),
                   .is_on_socket = peer.starts_with("unix:"),
                   .is_from_web_page = metadata.contains("origin")},
      .protocol = protocol};
  if (const auto header = metadata.find("authorization"); header != metadata.end())
    headers.evidence.authorization.emplace(header->second.begin(), header->second.end());
  const auto id = metadata.find(kRequestIdHeader);
  headers.evidence.request_id = RequestIdFrom(
      id != metadata.end() ? std::string_view(id->second.data(), id->second.size()) : "");
  if (const auto transport = context.auth_context()) {
    const std::vector<grpc::string_ref> names = transport->FindPropertyValues("x509_common_name");
    if (!names.empty() && !names[0].empty())
      headers.evidence.certificate.emplace(names[0].begin(), names[0].end());
  }
  if (const auto agent = metadata.find("user-agent");
      agent != metadata.end() && agent->second.starts_with(kCommandLineAgent))
    headers.protocol = Protocol::kCommandLine;
  if (const auto left = context.deadline() - std::chrono::system_clock::now();
      left < std::chrono::days(1))
    headers.deadline = std::chrono::steady_clock::now() + left;
  return headers;
}

rpc::Payload PayloadOf(const grpc::ByteBuffer& buffer) {
  // Only the C buffer, which is the class's one member, says whether the bytes are compressed.
  static_assert(std::is_standard_layout_v<grpc::ByteBuffer> &&
                sizeof(grpc::ByteBuffer) == sizeof(void*));
  const auto& raw = (*reinterpret_cast<const grpc_byte_buffer* const*>(&buffer))->data.raw;
  rpc::Payload payload = {.is_compressed = raw.compression != GRPC_COMPRESS_NONE};
  payload.bytes.reserve(raw.slice_buffer.length);
  for (const grpc_slice& slice : std::span(raw.slice_buffer.slices, raw.slice_buffer.count)) {
    payload.bytes.append(reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)),
                         GRPC_SLICE_LENGTH(slice));
  }
  return payload;
}

grpc::ByteBuffer BufferOf(const std::string& message) {
  const grpc::Slice slice(message);
  return {&slice, 1};
}

// It deletes itself when gRPC is done with the call.
class Reactor final : public grpc::ServerGenericBidiReactor, rpc::Transport {
 public:
  Reactor(const Gate& gate, const rpc::Method& method, rpc::Headers headers)
      : call_(std::make_shared<rpc::Call>(gate, method, static_cast<rpc::Transport&>(*this),
                                          std::move(headers))) {}

  void CountAgainst(EvictingLimit& limit, grpc::CallbackServerContext& context) {
    const std::string peer = context.peer();
    entry_.emplace(limit, peer.substr(0, peer.rfind(':')), [&context] { context.TryCancel(); });
  }
  void Start(WorkQueue& open_queue) { call_->Start(open_queue); }

 private:
  void Read() override { StartRead(&incoming_); }
  void Write(std::string message) override {
    outgoing_ = BufferOf(message);
    StartWrite(&outgoing_);
  }
  void End(std::optional<std::string> last, const absl::Status& status) override {
    if (!last) return Finish(ToGrpc(status));
    outgoing_ = BufferOf(*last);
    StartWriteAndFinish(&outgoing_, {}, ToGrpc(status));
  }

  void OnReadDone(bool ok) override {
    std::optional<rpc::Payload> payload;
    if (ok) payload = PayloadOf(incoming_);
    incoming_.Clear();
    call_->OnRead(std::move(payload));
  }
  void OnWriteDone(bool ok) override {
    outgoing_.Clear();
    call_->OnWritten(ok);
  }
  void OnCancel() override { call_->Cancel(); }
  void OnDone() override { delete this; }

  const std::shared_ptr<rpc::Call> call_;
  std::optional<EvictingLimit::Entry> entry_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
};

}  // namespace

// A message travels in a header, which clients limit to 8 KiB after escaping.
grpc::Status ToGrpc(const absl::Status& status) {
  constexpr size_t kLongest = 2000;
  return {static_cast<grpc::StatusCode>(status.code()),
          Printable(status.message().substr(0, kLongest))};
}

GrpcRouter::GrpcRouter(const Gate& gate, const std::vector<rpc::Service>& services) : gate_(gate) {
  for (const rpc::Service& service : services) {
    for (const rpc::Method& method : service.methods)
      routes_.emplace("/" + service.name + "/" + method.name, Route{method, service.protocol});
  }
}

grpc::ServerGenericBidiReactor* GrpcRouter::CreateReactor(
    grpc::GenericCallbackServerContext* context) {
  const auto found = routes_.find(context->method());
  // The base class answers UNIMPLEMENTED.
  if (found == routes_.end()) return CallbackGenericService::CreateReactor(context);
  const auto& [method, protocol] = found->second;
  rpc::Headers headers = HeadersOf(*context, protocol);
  context->AddInitialMetadata(kRequestIdHeader, headers.evidence.request_id);
  auto* reactor = new Reactor(gate_, method, std::move(headers));
  if (!method.role) reactor->CountAgainst(open_calls_, *context);
  reactor->Start(open_queue_);
  return reactor;
}

}  // namespace berth
