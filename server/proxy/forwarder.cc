#include "server/proxy/forwarder.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <future>
#include <list>
#include <mutex>
#include <set>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "base/descriptor.h"
#include "base/listener.h"
#include "base/posix.h"
#include "base/status.h"
#include "server/limits.h"
#include "server/proxy/grpc_proxy.h"
#include "server/proxy/http_proxy.h"

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::string_view kHttp2Start = "PRI ";
constexpr int kFirstBytesMilliseconds = 10'000;
constexpr auto kQuiet = std::chrono::milliseconds(200);

void SetOption(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof(value));
}

class SocketForwarder final : public Forwarder {
 public:
  SocketForwarder(Address address, Descriptor socket, std::filesystem::path folder,
                  std::chrono::milliseconds patience)
      : address_(std::move(address)),
        socket_(std::move(socket)),
        link_{std::move(folder), patience} {}

  ~SocketForwarder() override {
    const std::lock_guard lock(mutex_);
    link_.is_closing = true;
    for (const int client : clients_) shutdown(client, SHUT_RDWR);
    stop_.Ring();
  }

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
    } while (link_.open_calls > 0 && Clock::now() < deadline);
  }

 private:
  // False if the time is up, or the forwarder is closing.
  bool Await(pollfd first, int milliseconds) const {
    std::array watched = {first, pollfd{stop_.descriptor(), POLLIN}};
    const int count = poll(watched.data(), watched.size(), milliseconds);
    return (count > 0 || (count < 0 && errno == EINTR)) && watched[1].revents == 0;
  }

  void Accept() {
    std::list<std::future<void>> connections;
    while (Await({socket_.get(), POLLIN}, -1)) {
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
    if (!Await({client, POLLIN}, kFirstBytesMilliseconds)) return;
    {
      const std::lock_guard lock(mutex_);
      if (link_.is_closing) return;
      clients_.insert(client);
    }
    const timeval patience = {.tv_sec = kFirstBytesMilliseconds / 1000};
    setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    std::string start(kHttp2Start.size(), '\0');
    recv(client, start.data(), start.size(), MSG_PEEK | MSG_WAITALL);
    if (start != kHttp2Start) http_->Serve(client);
    const std::lock_guard lock(mutex_);
    clients_.erase(client);
    if (start == kHttp2Start) grpc_->Adopt(client);
  }

  const Address address_;
  const Descriptor socket_;
  PodLink link_;
  const std::unique_ptr<HttpProxy> http_ = HttpProxy::Create(link_);
  const std::unique_ptr<GrpcProxy> grpc_ = GrpcProxy::Create(link_);
  const Bell stop_;
  std::mutex mutex_;
  std::set<int> clients_;  // Those that a thread is serving. Guarded by mutex_.
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Forwarder>> Forwarder::Bind(Address address,
                                                           const std::filesystem::path& folder,
                                                           std::chrono::milliseconds patience) {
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
  return std::make_unique<SocketForwarder>(std::move(address), std::move(socket), folder, patience);
}

}  // namespace berth
