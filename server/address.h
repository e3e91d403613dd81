#ifndef BERTH_SERVER_ADDRESS_H_
#define BERTH_SERVER_ADDRESS_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace berth {

// `host` is a name, an IPv4 address, or an IPv6 address in brackets.
bool IsLoopback(const std::string& host);

// Where a server listens: a unix socket, or a host and a port.
class Address {
 public:
  // "unix:PATH", an absolute path, or "HOST:PORT". Empty text means $BERTH_ADDRESS,
  // or else the default socket: berth/berth.sock in $XDG_RUNTIME_DIR, or
  // /tmp/berth-UID/berth.sock. The default's folder is created, and must be the user's.
  static absl::StatusOr<Address> Resolve(std::string_view text);

  std::string ToString() const;
  std::string ToGrpcTarget() const;

  bool is_socket() const { return !socket_.empty(); }
  // Whether only this host can reach it.
  bool is_local() const { return is_socket() || IsLoopback(host_); }
  const std::string& socket() const { return socket_; }
  const std::string& host() const { return host_; }
  int port() const { return port_; }

  // For a socket: whether it can be made, and nothing listens on it.
  absl::Status CheckListenable() const;

  // For a port of 0, once the system has chosen one.
  void SetPort(int port) { port_ = port; }

 private:
  std::string socket_;
  std::string host_;
  int port_ = 0;
};

}  // namespace berth

#endif  // BERTH_SERVER_ADDRESS_H_
