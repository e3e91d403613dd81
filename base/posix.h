// What Linux has and macOS lacks.

#ifndef BERTH_BASE_POSIX_H_
#define BERTH_BASE_POSIX_H_

#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#ifdef __APPLE__
#include <sys/event.h>

#include <thread>

// Workers are spawned there with no descriptors but their own.
#define SOCK_CLOEXEC 0
#define MSG_CMSG_CLOEXEC 0
#define TCP_KEEPIDLE TCP_KEEPALIVE
extern char** environ;
#else
#include <sys/prctl.h>
#endif

namespace berth {

// Negative if there is none.
inline int NewNonBlockingSocket(int family) {
  const int descriptor = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  fcntl(descriptor, F_SETFL, O_NONBLOCK);
  return descriptor;
}

// Has this process killed when its parent ends.
inline void DieWithParent() {
#ifdef __APPLE__
  std::thread([parent = getppid()] {
    struct kevent wanted;
    struct kevent event;
    EV_SET(&wanted, parent, EVFILT_PROC, EV_ADD, NOTE_EXIT, 0, nullptr);
    const int queue = kqueue();
    while (getppid() == parent) kevent(queue, &wanted, 1, &event, 1, nullptr);
    (void)std::raise(SIGKILL);
  }).detach();
#else
  prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
}

}  // namespace berth

#endif  // BERTH_BASE_POSIX_H_
