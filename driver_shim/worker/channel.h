// Messages between the proxy and a worker. Both come from one build, so values
// travel as their bytes.

#ifndef BERTH_DRIVER_SHIM_WORKER_CHANNEL_H_
#define BERTH_DRIVER_SHIM_WORKER_CHANNEL_H_

#include <chrono>
#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "driver_shim/abi.h"

namespace berth::worker {

// Where a worker finds its two sockets.
inline constexpr int kCallDescriptor = 3;
inline constexpr int kCompletionDescriptor = 4;

// A request is a Call and its arguments. A reply is a berth_status, a message, and
// the results. Objects travel as the worker's own pointers.
enum class Call : uint8_t {
  kOpen,
  kClose,
  kAllocate,
  kFree,
  kWrite,
  kRead,
  kWriteTensor,
  kGetMemoryStatistics,
  kRegisterHostMemory,
  kUnregisterHostMemory,
  kMeasureTensor,
  kMeasureProgram,
  kLoadProgram,
  kUnloadProgram,
  kCreatePlan,
  kDestroyPlan,
  kSubmit,
  kQueryHealth,
  kReset,
  kInjectFault,
};

// Values in sequence. Reading past the end gives empty values, never a crash.
class Message {
 public:
  template <typename... Values>
  static Message Of(const Values&... values) {
    Message message;
    (message.Put(values), ...);
    return message;
  }

  template <typename T>
  void Put(const T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      Append(std::as_bytes(std::span(&value, 1)));
    } else if constexpr (requires { typename T::value_type; }) {
      Put(value.size());
      if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
        Append(AsBytes(value));
      } else {
        for (const auto& element : value) Put(element);
      }
    } else {
      std::apply([&](const auto&... members) { (Put(members), ...); }, Members(value));
    }
  }

  template <typename T>
  T Take() {
    T value{};
    if constexpr (std::is_trivially_copyable_v<T>) {
      Extract(std::as_writable_bytes(std::span(&value, 1)));
    } else if constexpr (requires { typename T::value_type; }) {
      using Element = T::value_type;
      const auto count = Take<size_t>();
      value.resize(std::min(count, bytes_.size() - taken_));
      if constexpr (std::is_trivially_copyable_v<Element>) {
        Extract(AsMutableBytes(value));
      } else {
        for (Element& element : value) element = Take<Element>();
      }
    } else {
      std::apply([&]<typename... M>(M&... members) { ((members = Take<M>()), ...); },
                 Members(value));
    }
    return value;
  }

  // A file descriptor that travels with the message, or -1. The receiver closes it.
  int descriptor = -1;

 private:
  friend class Channel;

  template <typename T>
  static auto Members(T& x) {
    using Plain = std::remove_const_t<T>;
    if constexpr (std::is_same_v<Plain, Command>) {
      return std::tie(x.op, x.operands, x.attributes);
    } else if constexpr (std::is_same_v<Plain, ProgramImage>) {
      return std::tie(x.name, x.commands, x.native_binary, x.regions);
    } else if constexpr (std::is_same_v<Plain, Inventory>) {
      return std::tie(x.info, x.devices, x.chips, x.kernels);
    } else {
      return std::tie(x.program, x.parameters, x.kv, x.kv_page_count, x.workspace, x.input,
                      x.output, x.uploads, x.downloads);
    }
  }

  void Append(Bytes bytes) {
    bytes_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  void Extract(MutableBytes out) {
    taken_ += bytes_.copy(reinterpret_cast<char*>(out.data()), out.size(), taken_);
  }

  std::string bytes_;
  size_t taken_ = 0;
};

// One end of a unix stream socket, which it owns. One thread at a time may send,
// and one may receive.
class Channel {
 public:
  static absl::StatusOr<std::pair<Channel, Channel>> CreatePair();

  explicit Channel(int descriptor = -1) : descriptor_(descriptor) {}
  Channel(Channel&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Channel& operator=(Channel&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Channel();

  int descriptor() const { return descriptor_; }

  // Both fail if the other end has closed, or makes no progress for `patience`.
  // Zero waits for ever.
  absl::Status Send(const Message& message, std::chrono::milliseconds patience = {}) const;
  absl::StatusOr<Message> Receive(std::chrono::milliseconds patience = {}) const;

 private:
  absl::Status Transfer(bool sending, MutableBytes bytes, int& descriptor,
                        std::chrono::milliseconds patience) const;

  int descriptor_;
};

}  // namespace berth::worker

#endif  // BERTH_DRIVER_SHIM_WORKER_CHANNEL_H_
