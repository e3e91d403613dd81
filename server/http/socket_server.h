// The HTTP library's server, with a thread for each connection and with each connection counted.
// Few files include this, since the library is slow to compile.

#ifndef BERTH_SERVER_HTTP_SOCKET_SERVER_H_
#define BERTH_SERVER_HTTP_SOCKET_SERVER_H_

#define CPPHTTPLIB_OPENSSL_SUPPORT
// The default of 5 drops connections in a burst.
#define CPPHTTPLIB_LISTEN_BACKLOG 1024
// By default an idle connection wakes 100 times a second to look for a shutdown.
// Connections::Close() makes that needless.
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 1000000
#include <httplib.h>

#include <future>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "base/descriptor.h"
#include "server/access/call_log.h"
#include "server/access/tls.h"
#include "server/http/connections.h"

namespace berth::http {

// A connection can wait long for its tokens, so none may queue behind another. Connections bounds
// their number.
class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> serve) override {
    std::erase_if(running_, [](const std::future<void>& one) {
      return one.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    try {
      running_.push_back(std::async(std::launch::async, std::move(serve)));
    } catch (const std::system_error&) {
      return false;
    }
    return true;
  }
  void shutdown() override { running_.clear(); }

 private:
  std::list<std::future<void>> running_;
};

// The library shows a connection's socket only to the function that serves the whole connection. So
// this replaces that function, for plain connections and for TLS.
class SocketServer final : public httplib::Server {
 public:
  // `connections` must outlive it.
  explicit SocketServer(Connections& connections) : connections_(connections) {
    new_task_queue = [] { return new ThreadPerConnection; };
  }

  // Before it listens.
  absl::Status UseTls(const TlsFiles& files) {
    tls_.reset(httplib::tls::create_server_context());
    return files.ConfigureServer(static_cast<SSL_CTX*>(tls_.get()));
  }

  // For a handler: the connection of its request.
  static Connection& connection() { return *connection_; }
  // Likewise: its entry in the call log, if it has been given one. It ends with the response.
  static std::optional<OpenCall>& logged_call() { return logged_call_; }

 private:
  bool process_and_close_socket(int socket) override {
    const Descriptor closing(socket);
    std::string host;
    int port = 0;
    httplib::detail::get_remote_ip_and_port(socket, host, port);
    Connection connection(connections_, socket, host);
    connection_ = &connection;
    const std::unique_ptr<void, void (*)(void*)> session(
        httplib::tls::create_session(tls_.get(), socket), httplib::tls::free_session);
    const auto serve = [&](httplib::Stream& stream, bool is_last, bool& is_closed) {
      const bool ok = process_request(stream, host, port, "", 0, is_last, is_closed,
                                      [&](httplib::Request& one) { one.ssl = session.get(); });
      logged_call_.reset();
      connection.EndRequest();
      return ok;
    };
    bool ok = false;
    if (tls_ == nullptr) {
      ok = httplib::detail::process_server_socket(
          svr_sock_, socket, keep_alive_max_count_, keep_alive_timeout_sec_, read_timeout_sec_,
          read_timeout_usec_, write_timeout_sec_, write_timeout_usec_, serve);
    } else if (httplib::tls::accept_nonblocking(session.get(), socket, read_timeout_sec_,
                                                read_timeout_usec_, nullptr)) {
      ok = httplib::detail::process_server_socket_ssl(
          svr_sock_, session.get(), socket, keep_alive_max_count_, keep_alive_timeout_sec_,
          read_timeout_sec_, read_timeout_usec_, write_timeout_sec_, write_timeout_usec_, serve);
      httplib::tls::shutdown(session.get(), /*graceful=*/ok);
    }
    httplib::detail::shutdown_socket(socket);
    connection_ = nullptr;
    return ok;
  }

  static inline thread_local Connection* connection_ = nullptr;
  static inline thread_local std::optional<OpenCall> logged_call_;

  Connections& connections_;
  std::unique_ptr<void, void (*)(void*)> tls_{nullptr, httplib::tls::free_context};
};

}  // namespace berth::http

#endif  // BERTH_SERVER_HTTP_SOCKET_SERVER_H_
