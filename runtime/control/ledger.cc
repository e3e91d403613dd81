#include "runtime/control/ledger.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/log/check.h"

namespace berth::control {

uint64_t Ledger::Entry::total_bytes() const { return std::reduce(bytes.begin(), bytes.end()); }

Ledger::Ledger(const Topology& topology) {
  for (ChipIndex chip = 0; chip < topology.size(); ++chip)
    chips_.emplace_back(topology[chip].memory_bytes);
}

uint64_t Ledger::Account::FreeFor(const std::string& virtual_device) const {
  uint64_t free = free_bytes_;
  for (const auto& [other, guarantee] : guarantees_) {
    if (other != virtual_device && guarantee.used < guarantee.bytes)
      free -= std::min(free, guarantee.bytes - guarantee.used);
  }
  return free;
}

void Ledger::Account::Take(const std::string& virtual_device, uint64_t bytes) {
  CHECK_LE(bytes, free_bytes_) << "memory would be promised twice";
  free_bytes_ -= bytes;
  if (const auto own = guarantees_.find(virtual_device); own != guarantees_.end())
    own->second.used += bytes;
}

void Ledger::Account::GiveBack(const std::string& virtual_device, uint64_t bytes) {
  free_bytes_ += bytes;
  if (const auto own = guarantees_.find(virtual_device); own != guarantees_.end())
    own->second.used -= bytes;
}

void Ledger::Guarantee(const std::string& virtual_device, const Chips& chips, uint64_t bytes) {
  for (Account& account : chips_) account.guarantees_.erase(virtual_device);
  if (bytes == 0) return;
  for (const ChipIndex chip : chips)
    chips_[chip].guarantees_[virtual_device] = {bytes, BytesOn(chip, virtual_device)};
}

uint64_t Ledger::BytesOn(ChipIndex chip, const std::string& virtual_device) const {
  uint64_t bytes = 0;
  for (const Entry& entry : entries_) {
    const size_t place = std::ranges::find(entry.chips, chip) - entry.chips.begin();
    if (place < entry.chips.size() && entry.model->virtual_device == virtual_device)
      bytes += entry.bytes[place];
  }
  return bytes;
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
    account.Take(entry_->model->virtual_device, entry_->bytes[i]);
    ++account.entries_;
  }
  if (entry_->counts_against_quota)
    ledger_.quota_used_[entry_->model->virtual_device] += entry_->total_bytes();
}

Ledger::Reservation::~Reservation() {
  LeaveQuota();
  for (size_t i = 0; i < entry_->chips.size(); ++i) {
    Account& account = ledger_.chips_[entry_->chips[i]];
    account.GiveBack(entry_->model->virtual_device, entry_->bytes[i]);
    --account.entries_;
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
