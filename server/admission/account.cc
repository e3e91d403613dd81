#include "server/admission/account.h"

#include <string_view>
#include <utility>

#include "base/status.h"

namespace berth {
namespace {

struct KindLimits {
  std::string_view noun;
  uint32_t calls;  // 0 where OwnerLimits has it.
  size_t threads;
};

// In the order of CallKind. Loads and maintenance hold a thread until they are done, and those
// beyond the threads wait their turn. The others hold one only to parse, tokenize or relay.
constexpr auto kKindLimits = std::to_array<KindLimits>({{"requests", 0, 8},
                                                        {"streams and watches", 1024, 8},
                                                        {"queries", 1024, 4},
                                                        {"loads and uploads", 1024, 32},
                                                        {"maintenance calls", 256, 32}});

// With fewer accounts than this, idle ones are kept, so that owners who take turns keep theirs.
constexpr size_t kAccountsKept = 64;

}  // namespace

Permit& Permit::operator=(Permit other) noexcept {
  std::swap(used_, other.used_);
  std::swap(amount_, other.amount_);
  return *this;
}

Permit::~Permit() {
  if (used_ != nullptr) *used_ -= amount_;
}

Account::Account(std::string name, OwnerLimits limits) : name_(std::move(name)), limits_(limits) {
  static_assert(kKindLimits.size() == kKinds);
  for (size_t i = 0; i < kKinds; ++i)
    queues_[i] = std::make_unique<WorkQueue>(kKindLimits[i].threads);
}

bool Account::Take(std::atomic<uint64_t>& used, uint64_t amount, uint64_t limit, Permit& permit) {
  for (uint64_t before = used; amount <= limit - before;) {
    if (!used.compare_exchange_weak(before, before + amount)) continue;
    permit.used_ = {shared_from_this(), &used};
    permit.amount_ = amount;
    return true;
  }
  return false;
}

absl::StatusOr<Permit> Account::Enter(CallKind kind) {
  const auto index = static_cast<size_t>(kind);
  const bool is_request = kind == CallKind::kRequest;
  const uint32_t limit = is_request ? limits_.requests : kKindLimits[index].calls;
  if (Permit permit; Take(calls_[index], 1, limit, permit)) return permit;
  return Error(absl::StatusCode::kResourceExhausted, name_, " has ", limit, " unfinished ",
               kKindLimits[index].noun, ", which is the limit",
               is_request ? " (the server's --max-owner-requests)" : "",
               ". Try again when some have ended.");
}

absl::StatusOr<Permit> Account::ReserveMemory(uint64_t bytes) {
  if (Permit permit;
      bytes <= kUncountedBytes || Take(message_bytes_, bytes, limits_.message_bytes, permit))
    return permit;
  return Error(absl::StatusCode::kResourceExhausted, "the message needs ", FormatBytes(bytes),
               " once it is parsed, and ", name_, " may have ", FormatBytes(limits_.message_bytes),
               " in unfinished calls. Try again when some have ended.");
}

std::shared_ptr<Account> Accounts::Find(const std::string& name) {
  const MutexLock lock(mutex_);
  if (const auto found = accounts_.find(name); found != accounts_.end()) return found->second;
  if (accounts_.size() >= kAccountsKept)
    std::erase_if(accounts_, [](const auto& entry) { return entry.second.use_count() == 1; });
  return accounts_[name] = std::make_shared<Account>(name, limits_);
}

}  // namespace berth
