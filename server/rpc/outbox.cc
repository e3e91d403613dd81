#include "server/rpc/outbox.h"

#include <utility>

namespace berth::rpc {
namespace {

size_t SizeOf(const std::string& message) { return sizeof(std::string) + message.size(); }

}  // namespace

bool Outbox::HasRoom() {
  const MutexLock lock(mutex_);
  is_room_awaited_ = bytes_ >= kRoomBytes;
  return !is_room_awaited_;
}

void Outbox::Add(std::string message) {
  {
    const MutexLock lock(mutex_);
    if (is_broken_) return;
    bytes_ += SizeOf(messages_.emplace_back(std::move(message)));
  }
  Send();
}

void Outbox::Close(std::optional<std::string> last, absl::Status status, Permit permit) {
  {
    const MutexLock lock(mutex_);
    if (last && !is_broken_) bytes_ += SizeOf(messages_.emplace_back(*std::move(last)));
    status_ = std::move(status);
    permit_ = std::move(permit);
  }
  Send();
}

bool Outbox::OnWritten(bool ok) {
  bool has_room_again = false;
  {
    const MutexLock lock(mutex_);
    is_busy_ = false;
    bytes_ -= bytes_in_write_;
    if (!ok) {
      is_broken_ = true;
      messages_.clear();
      bytes_ = 0;
    }
    has_room_again = bytes_ < kRoomBytes && std::exchange(is_room_awaited_, false);
  }
  Send();
  return has_room_again;
}

void Outbox::Send() {
  std::optional<std::string> message;
  std::optional<absl::Status> status;
  {
    const MutexLock lock(mutex_);
    if (is_busy_ || (messages_.empty() && !status_)) return;
    is_busy_ = true;
    if (!messages_.empty()) {
      bytes_in_write_ = SizeOf(messages_.front());
      message = std::move(messages_.front());
      messages_.pop_front();
    }
    // The status can share the packet of a last message that is small.
    if (status_ && messages_.empty() && bytes_ < kRoomBytes && (!message || status_->ok())) {
      status = status_;
      permit_ = {};
    }
  }
  status ? transport_.End(std::move(message), *status) : transport_.Write(*std::move(message));
}

}  // namespace berth::rpc
