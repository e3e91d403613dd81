#include "server/http/listener.h"

#include <poll.h>

#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "base/utf8.h"
#include "runtime/request_id.h"
#include "server/admission/json_size.h"
#include "server/http/errors.h"
#include "server/http/socket_server.h"
#include "server/limits.h"
#include "server/protocol_terms.h"

namespace berth::http {
namespace {

using Handled = httplib::Server::HandlerResponse;

constexpr auto kSilenceLimit = std::chrono::seconds(10);
constexpr auto kSlowReaderLimit = std::chrono::seconds(60);
constexpr std::string_view kHealthPath = "/health";

void SendError(httplib::Response& response, int code, const absl::Status& status) {
  if (SocketServer::logged_call()) SocketServer::logged_call()->set_status(status);
  response.status = code;
  if (code == 401) response.set_header("WWW-Authenticate", "Bearer");
  if (code == 429 || code == 503) response.set_header("Retry-After", "1");
  response.set_content(ErrorBody(status), "application/json");
}

void SendError(httplib::Response& response, const absl::Status& status) {
  SendError(response, CodeOf(status), status);
}

// The library's own refusals have no body.
void ExplainRefusal(const httplib::Request& request, httplib::Response& response) {
  if (!response.body.empty()) return;
  SendError(
      response, response.status,
      response.status == 404
          ? Invalid("there is no route ", Quoted(request.method + " " + request.path))
      : response.status == 413
          ? Invalid("a request's body may have ", FormatBytes(kMaxHttpBodyBytes), " at most")
          : Invalid("the request was not understood: ", httplib::status_message(response.status)));
}

HasLeft LeavingOf(const httplib::Request& request) {
  if (request.ssl == nullptr) return request.is_connection_closed;
  // The library would take a closing alert for a sign of life.
  return [socket = SSL_get_fd(static_cast<const SSL*>(request.ssl))] {
    pollfd watch = {.fd = socket, .events = POLLRDHUP};
    return poll(&watch, 1, 0) > 0;
  };
}

class HttplibListener final : public Listener {
 public:
  HttplibListener(const Gate& gate, Address address) : gate_(gate), address_(std::move(address)) {
    server_.set_payload_max_length(kMaxHttpBodyBytes)
        .set_tcp_nodelay(true)
        .set_read_timeout(kSilenceLimit)
        .set_write_timeout(kSlowReaderLimit);
    // The default would let a second server share the port.
    server_.set_socket_options(
        [](int socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
    server_.set_error_handler(httplib::Server::Handler(ExplainRefusal));
    server_.set_exception_handler([](const auto&, httplib::Response& response, const auto&) {
      SendError(response, absl::InternalError("the server failed"));
    });
    server_.set_pre_routing_handler(std::bind_front(&HttplibListener::Screen, this));
  }

  ~HttplibListener() override {
    connections_.Close(kClosingTime);
    server_.stop();
  }

  const Address& address() const override { return address_; }

  void Add(const Route& route) {
    const httplib::Server::Handler handler = [this, handle = route.handle](
                                                 const httplib::Request& request,
                                                 httplib::Response& response) {
      absl::StatusOr<Response> result = Answer(handle, request, response);
      result.ok() ? Send(*std::move(result), response) : SendError(response, result.status());
    };
    route.method == Route::kGet ? server_.Get(route.pattern, handler)
                                : server_.Post(route.pattern, handler);
  }

  absl::Status Listen(const TlsFiles& tls) {
    if (!tls.certificate.empty()) BERTH_RETURN_IF_ERROR(server_.UseTls(tls));
    std::string host = address_.host();
    std::erase_if(host, [](char c) { return c == '[' || c == ']'; });
    if (address_.is_socket()) {
      host = address_.socket();
      server_.set_address_family(AF_UNIX).set_tcp_nodelay(false);
      // The library takes port 0 to mean a search for a free one.
      address_.SetPort(1);
    }
    const int port = address_.port() == 0                          ? server_.bind_to_any_port(host)
                     : server_.bind_to_port(host, address_.port()) ? address_.port()
                                                                   : -1;
    if (port < 0) {
      return Error(absl::StatusCode::kFailedPrecondition, "cannot listen on ", address_.ToString(),
                   ": it is in use, or is not an address of this host");
    }
    address_.SetPort(port);
    thread_ = std::jthread([this] { server_.listen_after_bind(); });
    server_.wait_until_ready();
    return absl::OkStatus();
  }

 private:
  // A browser names the page in every POST and in every script's request to another site,
  // unless the page's own name has been pointed at this host. Then Host gives it away.
  bool IsFromWebPage(const httplib::Request& request) const {
    if (request.has_header("Origin") ||
        request.get_header_value("Sec-Fetch-Site", "none") != "none")
      return true;
    const std::string host = absl::AsciiStrToLower(request.get_header_value("Host", "localhost"));
    return !address_.is_socket() && address_.is_local() && !gate_.needs_credentials() &&
           !IsLoopback(host) && !IsLoopback(host.substr(0, host.rfind(':')));
  }

  // Screen() has put the request's id into the response.
  Evidence EvidenceOf(const httplib::Request& request, const httplib::Response& response) const {
    Evidence evidence = {.peer = absl::StrCat(request.remote_addr, ":", request.remote_port),
                         .is_from_web_page = IsFromWebPage(request),
                         .request_id = response.get_header_value(kRequestIdHeader)};
    if (request.has_header("Authorization"))
      evidence.authorization = request.get_header_value("Authorization");
    if (const auto certificate = request.peer_cert()) {
      if (std::string name = certificate.subject_cn(); !name.empty())
        evidence.certificate = std::move(name);
    }
    return evidence;
  }

  // The caller's credential and role, and its owner's limit.
  absl::Status Admit(const httplib::Request& request, const httplib::Response& response) const {
    const Evidence evidence = EvidenceOf(request, response);
    OpenCall& logged = SocketServer::logged_call().emplace(
        gate_.calls(), "http", request.method + " " + request.path, evidence);
    BERTH_ASSIGN_OR_RETURN(const Session session, gate_.Admit(evidence));
    logged.set_caller(session.caller());
    const CallKind kind = request.method == "POST" ? CallKind::kRequest : CallKind::kQuery;
    if (kind == CallKind::kRequest) BERTH_RETURN_IF_ERROR(session.Need(Role::kInference));
    BERTH_ASSIGN_OR_RETURN(Permit permit, session.account().Enter(kind));
    SocketServer::connection().Admit(std::move(permit));
    return absl::OkStatus();
  }

  // The caller is admitted again, since its credential may have been revoked while the body came.
  absl::StatusOr<Response> Answer(const decltype(Route::handle)& handle,
                                  const httplib::Request& request,
                                  const httplib::Response& response) const {
    BERTH_ASSIGN_OR_RETURN(const Session session, gate_.Admit(EvidenceOf(request, response)));
    BERTH_ASSIGN_OR_RETURN(const uint64_t size, ParsedJsonSize(request.body, "the request"));
    BERTH_ASSIGN_OR_RETURN(Permit memory, session.account().ReserveMemory(size));
    SocketServer::connection().BeginResponse(std::move(memory));
    return handle({session, request.path, request.body, LeavingOf(request),
                   request.has_header(kCheckpointsHeader)});
  }

  // Before the body is read.
  Handled Screen(const httplib::Request& request, httplib::Response& response) const {
    response.set_header(kRequestIdHeader,
                        RequestIdFrom(request.get_header_value(kRequestIdHeader)));
    if (request.path == kHealthPath && request.method != "POST") {
      const absl::Status readiness = gate_.Readiness();
      readiness.ok() ? response.set_content("{\"status\":\"ok\"}\n", "application/json")
                     : SendError(response, readiness);
    } else if (const absl::Status admitted = Admit(request, response); !admitted.ok()) {
      SendError(response, admitted);
    } else if (request.get_header_value_u64("Content-Length") > kMaxHttpBodyBytes) {
      response.status = 413;
    } else if (request.method == "POST" &&
               !absl::StartsWithIgnoreCase(request.get_header_value("Content-Type"),
                                           "application/json")) {
      SendError(response, 415,
                Invalid("the request needs the header `Content-Type: application/json`"));
    } else {
      return Handled::Unhandled;
    }
    return Handled::Handled;
  }

  static void Send(Response result, httplib::Response& response) {
    if (!result.more) return response.set_content(std::move(result.body), result.content_type);
    response.set_header("Cache-Control", "no-cache");
    response.set_chunked_content_provider(
        result.content_type, [result](size_t offset, httplib::DataSink& sink) {
          const std::optional<std::string> piece = offset == 0 ? result.body : result.more();
          if (!piece) sink.done();
          return !piece || sink.write(piece->data(), piece->size());
        });
  }

  const Gate& gate_;
  Address address_;
  Connections connections_;
  SocketServer server_{connections_};
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Start(const Gate& gate, Address address,
                                                          const TlsFiles& tls,
                                                          const std::vector<Route>& routes) {
  auto listener = std::make_unique<HttplibListener>(gate, std::move(address));
  for (const Route& route : routes) listener->Add(route);
  BERTH_RETURN_IF_ERROR(listener->Listen(tls));
  return listener;
}

}  // namespace berth::http
