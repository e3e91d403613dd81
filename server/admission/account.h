// Each owner's share of the server. Owners share no thread, queue or counter here, so an owner that
// floods the server is refused or delayed alone. docs/api.md lists the limits.

#ifndef BERTH_SERVER_ADMISSION_ACCOUNT_H_
#define BERTH_SERVER_ADMISSION_ACCOUNT_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/byte_size.h"
#include "base/mutex.h"
#include "server/admission/work_queue.h"

namespace berth {

// Each kind of call has a limit and threads of its own, so that an owner's `health` or `cordon`
// never waits behind the same owner's requests or loads.
enum class CallKind {
  kRequest,      // Runs a model.
  kStream,       // Stays open: a watch, or an inference stream apart from its requests.
  kQuery,        // Reads a report, and never waits.
  kLoad,         // Loads, unloads, uploads or deletes an upload.
  kMaintenance,  // Changes chips or virtual devices.
};

struct OwnerLimits {
  uint32_t requests = 2048;           // Unfinished ones, in all protocols together.
  uint64_t message_bytes = 2 * kGiB;  // The parsed size of the messages of its unfinished calls.
};

// A part of one of an account's limits, which is given back when this is destroyed. It may be moved
// between threads, and it keeps its account alive.
class Permit {
 public:
  Permit() = default;
  Permit(Permit&&) = default;
  Permit& operator=(Permit other) noexcept;
  ~Permit();

 private:
  friend class Account;

  std::shared_ptr<std::atomic<uint64_t>> used_;  // Null if this holds nothing.
  uint64_t amount_ = 0;
};

// One owner's limits and threads. It must be owned by a shared_ptr. Thread-safe.
class Account : public std::enable_shared_from_this<Account> {
 public:
  // A message up to this size is not counted, so that a control call needs no room.
  static constexpr uint64_t kUncountedBytes = 64 << 10;

  // `name` begins the refusals: `the owner "search"`.
  Account(std::string name, OwnerLimits limits);

  // Both fail at once, with kResourceExhausted, if the limit would be passed.
  absl::StatusOr<Permit> Enter(CallKind kind);
  absl::StatusOr<Permit> ReserveMemory(uint64_t bytes);

  WorkQueue& queue(CallKind kind) { return *queues_[static_cast<size_t>(kind)]; }

 private:
  static constexpr size_t kKinds = static_cast<size_t>(CallKind::kMaintenance) + 1;

  bool Take(std::atomic<uint64_t>& used, uint64_t amount, uint64_t limit, Permit& permit);

  const std::string name_;
  const OwnerLimits limits_;
  std::array<std::atomic<uint64_t>, kKinds> calls_ = {};
  std::atomic<uint64_t> message_bytes_ = 0;
  std::array<std::unique_ptr<WorkQueue>, kKinds> queues_;
};

// The accounts of a node, by name. Thread-safe.
class Accounts {
 public:
  explicit Accounts(OwnerLimits limits) : limits_(limits) {}

  // Creates the account on first use. Accounts that nobody holds may be dropped then, with their
  // threads, since pods come and go.
  std::shared_ptr<Account> Find(const std::string& name);

 private:
  const OwnerLimits limits_;
  Mutex mutex_;
  std::map<std::string, std::shared_ptr<Account>> accounts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace berth

#endif  // BERTH_SERVER_ADMISSION_ACCOUNT_H_
