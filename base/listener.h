// The addresses of unix sockets, and who is behind one: for errors that name the process in the
// way.

#ifndef BERTH_BASE_LISTENER_H_
#define BERTH_BASE_LISTENER_H_

#include <sys/un.h>

#include <optional>
#include <string>
#include <string_view>

namespace berth {

// `name` is a path, or starts with a NUL for an abstract socket. It is cut to fit.
sockaddr_un UnixAddress(std::string_view name);

// "process 123 (berth, user 0)" if something listens on the unix socket.
std::optional<std::string> DescribeListener(std::string_view name);

}  // namespace berth

#endif  // BERTH_BASE_LISTENER_H_
