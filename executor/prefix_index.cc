#include "executor/prefix_index.h"

#include <utility>

namespace berth {

std::optional<PrefixIndex::Prefix> PrefixIndex::Find(const Key& key) {
  const auto found = prefixes_.find(Spell(key));
  if (found == prefixes_.end()) return std::nullopt;
  return found->second;
}

PrefixIndex::Prefix PrefixIndex::Add(const Key& key) {
  const auto [entry, is_new] = prefixes_.try_emplace(Spell(key), ++last_prefix_);
  if (is_new) keys_[entry->second] = &entry->first;
  return entry->second;
}

void PrefixIndex::Remove(Prefix prefix) {
  prefixes_.erase(prefixes_.find(*keys_.extract(prefix).mapped()));
}

// Only the last part varies in length, so different keys are spelled differently.
const std::string& PrefixIndex::Spell(const Key& key) {
  spelling_.assign(reinterpret_cast<const char*>(&key.before), sizeof(key.before));
  spelling_.append(reinterpret_cast<const char*>(key.tokens.data()), key.tokens.size_bytes());
  return spelling_.append(key.owner);
}

}  // namespace berth
