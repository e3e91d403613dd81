#include "server/proxy/forwarder.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <future>
#include <list>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "base/descriptor.h"
#include "base/listener.h"
#include "base/posix.h"
#include "base/status.h"
#include "server/http/errors.h"
#include "server/limits.h"
#include "server/proxy/pod_sockets.h"

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::string_view kHttp2Start = "PRI ";
constexpr int kFirstBytesMilliseconds = 10'000;
constexpr auto kQuiet = std::chrono::milliseconds(200);

// One direction of a connection.
struct Flow {
  // Moves what it can without waiting. Returns false if the receiver has gone.
  bool Advance() {
    if (pending.empty() && !has_ended) {
      pending.resize(64 << 10);
      const ssize_t count = recv(from, pending.data(), pending.size(), MSG_DONTWAIT);
      pending.resize(std::max<ssize_t>(count, 0));
      has_ended = count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
      if (has_ended) shutdown(to, SHUT_WR);
    }
    if (pending.empty()) return true;
    const ssize_t count = send(to, pending.data(), pending.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count > 0) pending.erase(0, count);
    return count >= 0 || errno == EAGAIN || errno == EINTR;
  }
  // A negative descriptor is not watched.
  pollfd Awaited() const {
    return pending.empty() ? pollfd{has_ended ? -1 : from, POLLIN} : pollfd{to, POLLOUT};
  }

  int from;
  int to;
  std::string pending;
  bool has_ended = false;
};

void SetOption(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof(value));
}

void SayUnavailable(int client) {
  const std::string body =
      http::ErrorBody(absl::UnavailableError("the node's Berth server does not answer"));
  const std::string response = absl::StrCat(
      "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nRetry-After: 1\r\n"
      "Connection: close\r\nContent-Length: ",
      body.size(), "\r\n\r\n", body);
  send(client, response.data(), response.size(), MSG_NOSIGNAL);
  // Closing with the request unread would reset the connection, and lose the answer.
  shutdown(client, SHUT_WR);
  const Clock::time_point deadline = Clock::now() + kClosingTime;
  std::array<char, 4096> ignored{};
  for (pollfd watch = {client, POLLIN}; Clock::now() < deadline && poll(&watch, 1, 200) > 0;) {
    if (recv(client, ignored.data(), ignored.size(), 0) <= 0) return;
  }
}

class SocketForwarder final : public Forwarder {
 public:
  SocketForwarder(Address address, Descriptor socket, std::filesystem::path folder)
      : address_(std::move(address)), socket_(std::move(socket)), folder_(std::move(folder)) {}

  ~SocketForwarder() override { stop_.Ring(); }

  const Address& address() const override { return address_; }

  absl::Status Start() override {
    if (listen(socket_.get(), SOMAXCONN) != 0)
      return absl::ErrnoToStatus(errno, "cannot listen on " + address_.ToString());
    thread_ = std::jthread([this] { Accept(); });
    return absl::OkStatus();
  }

  void AwaitQuiet(std::chrono::milliseconds patience) const override {
    const Clock::time_point deadline = Clock::now() + patience;
    do {
      std::this_thread::sleep_for(kQuiet);
    } while (Clock::now() < std::min(deadline, last_traffic_.load() + kQuiet));
  }

 private:
  // False if the time is up, or the forwarder is closing.
  bool Await(pollfd first, pollfd second, int milliseconds) const {
    std::array watched = {first, second, pollfd{stop_.descriptor(), POLLIN}};
    const int count = poll(watched.data(), watched.size(), milliseconds);
    return (count > 0 || (count < 0 && errno == EINTR)) && watched[2].revents == 0;
  }

  void Accept() {
    std::list<std::future<void>> connections;
    while (Await({socket_.get(), POLLIN}, {-1}, -1)) {
      Descriptor client(accept(socket_.get(), nullptr, nullptr));
      std::erase_if(connections, [](const std::future<void>& one) {
        return one.wait_for(Clock::duration()) == std::future_status::ready;
      });
      if (client.get() < 0 && errno == EMFILE) std::this_thread::sleep_for(kQuiet);
      if (client.get() < 0 || connections.size() >= kMaxProxyConnections) continue;
      try {
        connections.push_back(
            std::async(std::launch::async, [this, own = std::move(client)]() mutable {
              const Descriptor closing = std::move(own);
              Serve(closing.get());
            }));
      } catch (const std::system_error&) {
        continue;  // There is no thread for it, so it is closed.
      }
    }
  }

  void Serve(int client) {
    SetOption(client, IPPROTO_TCP, TCP_NODELAY, 1);
    // The server's end is local, so only this one can find out that a client has vanished.
    SetOption(client, SOL_SOCKET, SO_KEEPALIVE, 1);
    SetOption(client, IPPROTO_TCP, TCP_KEEPIDLE, 30);
    SetOption(client, IPPROTO_TCP, TCP_KEEPINTVL, 3);
    const Descriptor server(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    Flow request = {client, server.get()};
    while (request.pending.size() < kHttp2Start.size()) {
      char next = 0;
      if (!Await({client, POLLIN}, {-1}, kFirstBytesMilliseconds) || recv(client, &next, 1, 0) != 1)
        return;
      request.pending += next;
    }
    const bool is_grpc = request.pending == kHttp2Start;
    const sockaddr_un target =
        UnixAddress((folder_ / (is_grpc ? kPodGrpcSocket : kPodHttpSocket)).native());
    if (connect(server.get(), reinterpret_cast<const sockaddr*>(&target), sizeof(target)) != 0) {
      if (!is_grpc) SayUnavailable(client);
      return;
    }
    Flow response = {server.get(), client};
    while (!response.has_ended && Await(request.Awaited(), response.Awaited(), -1)) {
      last_traffic_ = Clock::now();
      // A server that has stopped reading may still have an answer.
      if (!request.Advance()) request = {.has_ended = true};
      if (!response.Advance()) return;
    }
  }

  const Address address_;
  const Descriptor socket_;
  const std::filesystem::path folder_;
  const Bell stop_;
  std::atomic<Clock::time_point> last_traffic_;
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Forwarder>> Forwarder::Bind(Address address,
                                                           const std::filesystem::path& folder) {
  const std::string refusal = "cannot listen on " + address.ToString();
  if (address.is_socket()) return Invalid(refusal, ": a proxy listens on HOST:PORT");
  std::string host = address.host();
  std::erase_if(host, [](char c) { return c == '[' || c == ']'; });
  const addrinfo wanted = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(host.c_str(), std::to_string(address.port()).c_str(), &wanted, &found);
  if (error != 0) return Invalid(refusal, ": ", gai_strerror(error));
  const absl::Cleanup release = [&] { freeaddrinfo(found); };

  Descriptor socket(NewNonBlockingSocket(found->ai_family));
  SetOption(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  // The port is at the same place for IPv4.
  sockaddr_in6 bound = {};
  socklen_t size = sizeof(bound);
  if (bind(socket.get(), found->ai_addr, found->ai_addrlen) != 0 ||
      getsockname(socket.get(), reinterpret_cast<sockaddr*>(&bound), &size) != 0)
    return absl::ErrnoToStatus(errno, refusal);
  address.SetPort(ntohs(bound.sin6_port));
  return std::make_unique<SocketForwarder>(std::move(address), std::move(socket), folder);
}

}  // namespace berth
