#include "server/grpc_call.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "base/utf8.h"

namespace berth {
namespace {

Evidence EvidenceOf(const grpc::ServerContext& context) {
  const auto& headers = context.client_metadata();
  const std::string peer = context.peer();
  Evidence evidence = {
      .peer = absl::StrReplaceAll(peer, {{"ipv4:", ""}, {"ipv6:", ""}, {"%5B", "["}, {"%5D", "]"}}),
      .is_on_socket = peer.starts_with("unix:"),
      .is_from_web_page = headers.contains("origin")};
  if (const auto header = headers.find("authorization"); header != headers.end()) {
    evidence.authorization.emplace(header->second.begin(), header->second.end());
  }
  if (const auto transport = context.auth_context()) {
    const std::vector<grpc::string_ref> names = transport->FindPropertyValues("x509_common_name");
    if (!names.empty() && !names[0].empty())
      evidence.certificate.emplace(names[0].begin(), names[0].end());
  }
  return evidence;
}

}  // namespace

// A message travels in a header, which clients limit to 8 KiB after escaping.
grpc::Status ToGrpc(const absl::Status& status) {
  constexpr size_t kLongest = 2000;
  return {static_cast<grpc::StatusCode>(status.code()),
          Printable(status.message().substr(0, kLongest))};
}

grpc::Status Serve(const Gate& gate, const grpc::ServerContext& context,
                   absl::FunctionRef<absl::Status(const Session&)> body) {
  const absl::StatusOr<Session> session = gate.Admit(EvidenceOf(context));
  return ToGrpc(session.ok() ? body(*session) : session.status());
}

Urgency WithDeadline(Urgency urgency, const grpc::ServerContext& context) {
  const auto left = context.deadline() - std::chrono::system_clock::now();
  if (left < std::chrono::days(1))
    urgency.deadline = std::min<Time>(urgency.deadline, std::chrono::steady_clock::now() + left);
  return urgency;
}

}  // namespace berth
