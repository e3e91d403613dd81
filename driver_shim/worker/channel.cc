#include "driver_shim/worker/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/posix.h"
#include "base/status.h"

namespace berth::worker {
namespace {

constexpr uint64_t kMaxMessageBytes = uint64_t{1} << 30;

}  // namespace

absl::StatusOr<std::pair<Channel, Channel>> Channel::CreatePair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot create a socket for a worker");
  }
  return std::pair(Channel(ends[0]), Channel(ends[1]));
}

Channel::~Channel() {
  if (descriptor_ >= 0) close(descriptor_);
}

void Channel::ShutDown() const { shutdown(descriptor_, SHUT_RDWR); }

absl::Status Channel::Send(const Message& message, const Patience& patience) const {
  Message framed = Message::Of(message.bytes_);
  int descriptor = message.descriptor;
  return Transfer(/*sending=*/true, AsMutableBytes(framed.bytes_), descriptor, patience);
}

absl::StatusOr<Message> Channel::Receive(const Patience& patience) const {
  Message message;
  std::array<size_t, 1> size{};
  BERTH_RETURN_IF_ERROR(
      Transfer(/*sending=*/false, AsMutableBytes(size), message.descriptor, patience));
  if (size[0] > kMaxMessageBytes) return absl::DataLossError("it sent nonsense");
  message.bytes_.resize(size[0]);
  BERTH_RETURN_IF_ERROR(
      Transfer(/*sending=*/false, AsMutableBytes(message.bytes_), message.descriptor, patience));
  return message;
}

absl::Status Channel::Transfer(bool sending, MutableBytes bytes, int& descriptor,
                               const Patience& patience) const {
  while (!bytes.empty()) {
    iovec data = {.iov_base = bytes.data(), .iov_len = bytes.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr header = {.msg_iov = &data, .msg_iovlen = 1};
    if (!sending || descriptor >= 0) {
      header.msg_control = control.data();
      header.msg_controllen = control.size();
    }
    auto* rights = reinterpret_cast<cmsghdr*>(control.data());
    if (sending && descriptor >= 0) {
      rights->cmsg_len = CMSG_LEN(sizeof(int));
      rights->cmsg_level = SOL_SOCKET;
      rights->cmsg_type = SCM_RIGHTS;
      std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(int));
    }
    const ssize_t count = sending ? sendmsg(descriptor_, &header, MSG_DONTWAIT | MSG_NOSIGNAL)
                                  : recvmsg(descriptor_, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (count > 0) {
      bytes = bytes.subspan(count);
      if (sending) descriptor = -1;
      if (!sending && header.msg_controllen > 0)
        std::memcpy(&descriptor, CMSG_DATA(rights), sizeof(int));
      continue;
    }
    if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
      return absl::UnavailableError("it closed its socket");
    }
    pollfd wanted = {.fd = descriptor_, .events = static_cast<int16_t>(sending ? POLLOUT : POLLIN)};
    if (poll(&wanted, 1, static_cast<int>(patience.interval.count())) == 0) {
      BERTH_RETURN_IF_ERROR(patience.look());
    }
  }
  return absl::OkStatus();
}

}  // namespace berth::worker
