#include "executor/prefix_index.h"

#include <utility>

namespace berth {

std::optional<PrefixIndex::Entry> PrefixIndex::Find(const Key& key) {
  const auto found = entries_.find(Spell(key));
  if (found == entries_.end()) return std::nullopt;
  return found->second;
}

PrefixIndex::Entry PrefixIndex::Add(const Key& key, int32_t page) {
  const auto [entry, is_new] = entries_.try_emplace(Spell(key), Entry{page, ++last_prefix_});
  if (is_new) keys_[page] = &entry->first;
  return entry->second;
}

void PrefixIndex::Remove(int32_t page) {
  entries_.erase(entries_.find(*std::exchange(keys_[page], nullptr)));
}

// Only the last part varies in length, so different keys are spelled differently.
const std::string& PrefixIndex::Spell(const Key& key) {
  spelling_.assign(reinterpret_cast<const char*>(&key.before), sizeof(key.before));
  spelling_.append(reinterpret_cast<const char*>(key.tokens.data()), key.tokens.size_bytes());
  return spelling_.append(key.owner);
}

}  // namespace berth
