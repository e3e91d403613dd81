// Messages between the proxy and a worker. Both come from one build, so values
// travel as their bytes.
//
// A worker starts with one socket, its control channel. Down it the proxy sends the sockets of
// new connections (see connection.h), and up it the worker sends completions.

#ifndef BERTH_DRIVER_SHIM_WORKER_CHANNEL_H_
#define BERTH_DRIVER_SHIM_WORKER_CHANNEL_H_

#include <chrono>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "driver_shim/abi.h"

namespace berth::worker {

// Where a worker finds its control channel.
inline constexpr int kControlDescriptor = 3;

// Both ends of a connection keep a shared buffer of up to this size for its next call.
inline constexpr uint64_t kMostKeptBufferBytes = uint64_t{4} << 20;

// A request is a Call and its arguments. A reply is a berth_status, a message, and
// the results. Objects travel as the worker's own pointers. The data of kWrite, kRead and
// kWriteTensor is in the connection's shared buffer.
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
  kSupportsCommand,
  kSetTiming,
  kGetCommandTimes,
  kPing,  // The worker answers it without calling its driver.
};

// What a worker is for. Both are empty for the process that lists the devices.
struct Assignment {
  std::vector<uint32_t> chips;  // As the proxy numbers them, which all messages do.
  // Theirs. Empty if the devices have no hardware ids, and then `chips` has all chips.
  std::vector<berth_device_info> devices;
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

  const std::string& bytes() const { return bytes_; }

  // A file descriptor that travels with the message, or -1. The receiver closes it.
  int descriptor = -1;

 private:
  friend class Channel;

  template <typename T>
  static auto Members(T& x) {
    using Plain = std::remove_const_t<T>;
    if constexpr (std::is_same_v<Plain, Command>) {
      return std::tie(x.op, x.operands, x.attributes, x.lists);
    } else if constexpr (std::is_same_v<Plain, ProgramImage>) {
      return std::tie(x.name, x.commands, x.native_binary, x.regions);
    } else if constexpr (std::is_same_v<Plain, Inventory>) {
      return std::tie(x.info, x.devices, x.chips, x.kernels, x.judges_commands);
    } else if constexpr (std::is_same_v<Plain, Assignment>) {
      return std::tie(x.chips, x.devices);
    } else {
      return std::tie(x.program, x.parameters, x.kv, x.kv_page_count, x.workspace, x.input,
                      x.output, x.uploads, x.downloads, x.kv_page_counts);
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

// How long to wait for the other end. The default waits for ever.
struct Patience {
  // After each such time without progress, `look` is called. Its error ends the wait.
  std::chrono::milliseconds interval{-1};
  std::function<absl::Status()> look;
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

  // Both fail if either end has been closed or shut down, or `patience` runs out.
  absl::Status Send(const Message& message, const Patience& patience = {}) const;
  absl::StatusOr<Message> Receive(const Patience& patience = {}) const;

  // Ends every wait on the channel, from any thread.
  void ShutDown() const;

 private:
  absl::Status Transfer(bool sending, MutableBytes bytes, int& descriptor,
                        const Patience& patience) const;

  int descriptor_;
};

}  // namespace berth::worker

#endif  // BERTH_DRIVER_SHIM_WORKER_CHANNEL_H_
