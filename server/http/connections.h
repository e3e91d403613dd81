#ifndef BERTH_SERVER_HTTP_CONNECTIONS_H_
#define BERTH_SERVER_HTTP_CONNECTIONS_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "base/mutex.h"
#include "server/admission/account.h"
#include "server/admission/evicting_limit.h"
#include "server/limits.h"

namespace berth::http {

// The connections of one listener. Each has a thread, so each must count against something: against
// its owner's limits while it has a request that was admitted, and otherwise against
// kMaxIdleHttpConnections, beyond which the oldest is closed. Thread-safe.
class Connections {
 public:
  // Lets the responses that have begun go on for up to `patience`. Then it shuts down every socket,
  // which ends any read or write, however slowly its client goes on.
  void Close(std::chrono::milliseconds patience);

 private:
  friend class Connection;

  EvictingLimit all_{SIZE_MAX};
  EvictingLimit idle_{kMaxIdleHttpConnections};
  Mutex mutex_;
  CondVar response_ended_;
  size_t responses_ ABSL_GUARDED_BY(mutex_) = 0;
};

// One of them. Only its own thread uses it.
class Connection {
 public:
  // `socket` must stay open until this is destroyed.
  Connection(Connections& connections, int socket, std::string host);
  ~Connection() { EndResponse(); }

  // The steps of one request, in order. A request that is refused has only the last.
  void Admit(Permit permit);
  void BeginResponse(Permit memory);
  void EndRequest();

 private:
  void EndResponse();
  void ShutDown() const;

  Connections& connections_;
  const int socket_;
  const std::string host_;
  const EvictingLimit::Entry entry_;
  std::optional<EvictingLimit::Entry> idle_entry_;
  Permit permit_;
  Permit memory_;
  bool is_responding_ = false;
};

}  // namespace berth::http

#endif  // BERTH_SERVER_HTTP_CONNECTIONS_H_
