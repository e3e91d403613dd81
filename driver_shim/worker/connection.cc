#include "driver_shim/worker/connection.h"

#include <algorithm>
#include <bit>

#include "base/status.h"

namespace berth::worker {
namespace {

// A load's pieces are about this size, so that most buffers never grow.
constexpr uint64_t kLeastBufferBytes = uint64_t{1} << 20;
// Each costs a thread in the worker. Further calls wait for one of these.
constexpr size_t kMostConnections = 256;

}  // namespace

absl::StatusOr<MutableBytes> Connection::ShareBuffer(uint64_t size, Message& request) {
  if (!buffer_ || buffer_->bytes().size() < size) {
    BERTH_ASSIGN_OR_RETURN(
        Mapping larger, Mapping::Shareable(size > kMostKeptBufferBytes
                                               ? size
                                               : std::bit_ceil(std::max(size, kLeastBufferBytes))));
    request.descriptor = buffer_.emplace(std::move(larger)).descriptor();
  }
  request.Put(uint64_t{buffer_->bytes().size()});
  return buffer_->bytes().first(size);
}

void Connection::EndCall() {
  if (buffer_ && buffer_->bytes().size() > kMostKeptBufferBytes) buffer_.reset();
}

absl::StatusOr<ConnectionPool::Lease> ConnectionPool::Acquire() {
  const MutexLock lock(mutex_);
  absl::StatusOr<Lease> lease = TakeOrConnect();
  if (lease.ok() || connections_.empty()) return lease;
  while (idle_.empty() && !is_shut_down_) changed_.Wait(mutex_);
  return TakeOrConnect();
}

absl::StatusOr<ConnectionPool::Lease> ConnectionPool::TryAcquire() {
  const MutexLock lock(mutex_);
  return TakeOrConnect();
}

absl::StatusOr<ConnectionPool::Lease> ConnectionPool::TakeOrConnect() {
  if (is_shut_down_) return absl::UnavailableError("it closed its socket");
  if (idle_.empty()) BERTH_RETURN_IF_ERROR(Connect());
  Connection* connection = idle_.back();
  idle_.pop_back();
  return Lease(connection, [this](Connection* returned) {
    returned->EndCall();
    const MutexLock guard(mutex_);
    idle_.push_back(returned);
    changed_.NotifyOne();
  });
}

absl::Status ConnectionPool::Connect() {
  if (connections_.size() == kMostConnections) return absl::UnavailableError("it is too busy");
  BERTH_ASSIGN_OR_RETURN(auto ends, Channel::CreatePair());
  Message offer;
  offer.descriptor = ends.second.descriptor();
  // So small a message is sent whole or not at all.
  BERTH_RETURN_IF_ERROR(control_.Send(offer, {.interval = {}, .look = [] {
                                                return absl::UnavailableError("its socket is full");
                                              }}));
  idle_.push_back(&connections_.emplace_back(std::move(ends.first)));
  return absl::OkStatus();
}

void ConnectionPool::ShutDown() {
  const MutexLock lock(mutex_);
  is_shut_down_ = true;
  for (const Connection& connection : connections_) connection.channel().ShutDown();
  changed_.NotifyAll();
}

bool ConnectionPool::is_busy() const {
  const MutexLock lock(mutex_);
  return idle_.size() < connections_.size();
}

}  // namespace berth::worker
