#include "runtime/control/ledger.h"

#include <numeric>
#include <utility>

#include "absl/log/check.h"

namespace berth::control {

uint64_t Ledger::Entry::total_bytes() const { return std::reduce(bytes.begin(), bytes.end()); }

Ledger::Ledger(const Topology& topology) {
  for (ChipIndex chip = 0; chip < topology.size(); ++chip)
    chips_.push_back({.free_bytes = topology[chip].memory_bytes});
}

std::unique_ptr<Ledger::Reservation> Ledger::Reserve(Entry entry) {
  return std::make_unique<Reservation>(*this, std::move(entry));
}

uint64_t Ledger::QuotaUsed(const std::string& virtual_device) const {
  const auto found = quota_used_.find(virtual_device);
  return found != quota_used_.end() ? found->second : 0;
}

Ledger::Reservation::Reservation(Ledger& ledger, Entry entry)
    : ledger_(ledger), entry_(ledger.entries_.insert(ledger.entries_.end(), std::move(entry))) {
  for (size_t i = 0; i < entry_->chips.size(); ++i) {
    Account& account = ledger_.chips_[entry_->chips[i]];
    CHECK_LE(entry_->bytes[i], account.free_bytes) << "memory would be promised twice";
    account.free_bytes -= entry_->bytes[i];
    ++account.entries;
  }
  if (entry_->counts_against_quota)
    ledger_.quota_used_[entry_->model->virtual_device] += entry_->total_bytes();
}

Ledger::Reservation::~Reservation() {
  LeaveQuota();
  for (size_t i = 0; i < entry_->chips.size(); ++i) {
    Account& account = ledger_.chips_[entry_->chips[i]];
    account.free_bytes += entry_->bytes[i];
    --account.entries;
  }
  ledger_.entries_.erase(entry_);
}

void Ledger::Reservation::LeaveQuota() {
  if (!std::exchange(entry_->counts_against_quota, false)) return;
  const std::string& device = entry_->model->virtual_device;
  uint64_t& used = ledger_.quota_used_[device];
  used -= entry_->total_bytes();
  if (used == 0) ledger_.quota_used_.erase(device);
}

}  // namespace berth::control
