#ifndef BERTH_RUNTIME_CONTROL_LEDGER_H_
#define BERTH_RUNTIME_CONTROL_LEDGER_H_

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/control/topology.h"
#include "runtime/control/wanted.h"

namespace berth::control {

// All the chip memory that has been promised, by chip and by virtual device.
//
// Memory is reserved here before a driver is asked for it, and given back only after the driver has
// freed it. So loads can run side by side, and none finds its room taken. Not thread-safe.
class Ledger {
 public:
  struct Entry {
    const ModelSpec* model = nullptr;
    Chips chips;
    std::vector<uint64_t> bytes;  // For each of `chips`.
    bool counts_against_quota = true;
    bool is_test = false;  // It is for a test of the chip, which gives it back soon.

    uint64_t total_bytes() const;
  };

  // Keeps an entry in the ledger for as long as it lives. It must not outlive the ledger.
  class Reservation {
   public:
    Reservation(Ledger& ledger, Entry entry);
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation();

    const Entry& entry() const { return *entry_; }

    // For memory that is stuck on a sick chip. It stays promised on its chips, but the model may
    // use its virtual device's quota again to move elsewhere.
    void LeaveQuota();

   private:
    Ledger& ledger_;
    std::list<Entry>::iterator entry_;
  };

  // One chip's memory. A copy serves to work out what would be free after some changes.
  class Account {
   public:
    explicit Account(uint64_t bytes) : free_bytes_(bytes) {}

    // What is free, and is not kept for another virtual device.
    uint64_t FreeFor(const std::string& virtual_device) const;
    void Take(const std::string& virtual_device, uint64_t bytes);
    void GiveBack(const std::string& virtual_device, uint64_t bytes);

   private:
    friend class Ledger;
    struct Guarantee {
      uint64_t bytes = 0;
      uint64_t used = 0;
    };

    uint64_t free_bytes_;
    size_t entries_ = 0;
    std::map<std::string, Guarantee> guarantees_;  // By virtual device.
  };

  explicit Ledger(const Topology& topology);

  // Keeps `bytes` on each of `chips` for the virtual device, in the place of what was kept before.
  void Guarantee(const std::string& virtual_device, const Chips& chips, uint64_t bytes);

  // The chips must have that much free: promising memory twice ends the process. `entry.model`
  // must outlive the reservation.
  std::unique_ptr<Reservation> Reserve(Entry entry);

  // With what is kept for virtual devices and not in use.
  uint64_t FreeBytes(ChipIndex chip) const { return chips_[chip].free_bytes_; }
  size_t EntriesOn(ChipIndex chip) const { return chips_[chip].entries_; }
  const std::vector<Account>& accounts() const { return chips_; }
  uint64_t BytesOn(ChipIndex chip, const std::string& virtual_device) const;
  uint64_t QuotaUsed(const std::string& virtual_device) const;
  const std::list<Entry>& entries() const { return entries_; }

 private:
  std::list<Entry> entries_;
  std::vector<Account> chips_;
  std::map<std::string, uint64_t> quota_used_;
};

}  // namespace berth::control

#endif  // BERTH_RUNTIME_CONTROL_LEDGER_H_
