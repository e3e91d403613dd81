#include "runtime/rate_histories.h"

#include <algorithm>

#include "base/utf8.h"
#include "diagnosis/rates.h"

namespace berth {

RateHistories::RateHistories(const Fleet& fleet, const state::State& stored) {
  for (ChipIndex chip = 0; chip < fleet.topology().size(); ++chip) {
    const control::ChipFacts& facts = fleet.topology()[chip];
    state::RateHistory& history = histories_.emplace_back();
    history.set_chip(facts.id);
    history.set_kind(Printable(facts.kind));
    history.set_hardware_id(Printable(
        std::ranges::find(fleet.devices(), facts.device, &DeviceReport::id)->hardware_id));
    for (const state::RateHistory& old : stored.rates()) {
      if (old.chip() == history.chip() && old.kind() == history.kind() &&
          old.hardware_id() == history.hardware_id())
        history = old;
    }
  }
}

Rates RateHistories::Usual(ChipIndex chip) const {
  const MutexLock lock(mutex_);
  const state::RateHistory& own = histories_[chip];
  std::vector<Rates> entries;
  for (const state::RateHistory& history : histories_) {
    if (own.entries().empty() ? history.kind() != own.kind() : &history != &own) continue;
    for (const auto& entry : history.entries())
      entries.emplace_back(entry.rates().begin(), entry.rates().end());
  }
  return UsualRates(entries);
}

state::Change RateHistories::Add(ChipIndex chip, const Rates& rates) {
  const MutexLock lock(mutex_);
  auto& entries = *histories_[chip].mutable_entries();
  entries.Add()->mutable_rates()->insert(rates.begin(), rates.end());
  if (entries.size() > kLength) entries.DeleteSubrange(0, entries.size() - kLength);
  state::Change change;
  *change.add_rates() = histories_[chip];
  return change;
}

}  // namespace berth
