#include "server/http/connections.h"

#include <sys/socket.h>

#include <utility>

namespace berth::http {

void Connections::Close(std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  {
    const MutexLock lock(mutex_);
    while (responses_ > 0 && response_ended_.WaitUntil(mutex_, deadline)) {
    }
  }
  all_.Close();
}

Connection::Connection(Connections& connections, int socket, std::string host)
    : connections_(connections),
      socket_(socket),
      host_(std::move(host)),
      entry_(connections.all_, "", [this] { ShutDown(); }) {
  EndRequest();
}

void Connection::Admit(Permit permit) {
  permit_ = std::move(permit);
  idle_entry_.reset();
}

void Connection::BeginResponse(Permit memory) {
  memory_ = std::move(memory);
  is_responding_ = true;
  const MutexLock lock(connections_.mutex_);
  ++connections_.responses_;
}

void Connection::EndRequest() {
  EndResponse();
  idle_entry_.reset();
  idle_entry_.emplace(connections_.idle_, host_, [this] { ShutDown(); });
}

void Connection::EndResponse() {
  permit_ = {};
  memory_ = {};
  if (!std::exchange(is_responding_, false)) return;
  const MutexLock lock(connections_.mutex_);
  --connections_.responses_;
  connections_.response_ended_.NotifyAll();
}

void Connection::ShutDown() const { shutdown(socket_, SHUT_RDWR); }

}  // namespace berth::http
