#include "executor/state_group.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"

namespace berth {
namespace {

// The table has an entry for each page of tokens. One that has left the window becomes page 0,
// which exists and is not read.
class WindowGroup final : public StateGroup {
 public:
  WindowGroup(size_t pages, size_t page_length, size_t window)
      : StateGroup(pages, page_length), pages_back_(DivideRoundingUp(window - 1, page_length)) {}

  bool needs_checkpoints() const override { return false; }

  Table NewTable(size_t most_pages) const override {
    Table table;
    table.reserve(most_pages);
    return table;
  }

  bool CanResume(Chain chain) const override {
    return std::ranges::all_of(chain.subspan(FirstNeeded(chain)),
                               [&](auto prefix) { return pool().Find(prefix).has_value(); });
  }

  void Resume(Table& table, Chain chain) override {
    Release(table);
    table.assign(FirstNeeded(chain), 0);
    for (const auto prefix : chain.subspan(table.size()))
      pool().Share(table.emplace_back(pool().Find(prefix).value()));
  }

  void Reserve(Table& table, size_t length) override {
    while (table.size() * page_length() < length) table.push_back(pool().Take());
  }

  void Commit(Table& /*table*/) override {}

  void RollBack(Table& table, size_t length) override {
    for (; table.size() > DivideRoundingUp(length, page_length()); table.pop_back())
      pool().Release(table.back());
  }

  void Publish(Table& table, Chain chain, size_t known, size_t /*length*/) override {
    for (size_t i = known; i < chain.size(); ++i) pool().Name(table[i], chain[i]);
    for (size_t i = FirstNeeded(chain.first(known)); i < FirstNeeded(chain); ++i)
      pool().Release(std::exchange(table[i], 0));
  }

 private:
  // The first page that the token after `chain` sees.
  size_t FirstNeeded(Chain chain) const {
    return chain.size() - std::min(chain.size(), pages_back_);
  }

  size_t pages_back_;
};

// A job reads one slot and writes another, so a commit is a swap and a rollback costs nothing. A
// checkpoint is a slot with a name. Nothing writes to it again.
class RecurrentGroup final : public StateGroup {
 public:
  RecurrentGroup(size_t pages, size_t page_length) : StateGroup(pages, page_length) {}

  bool needs_checkpoints() const override { return true; }

  Table NewTable(size_t /*most_pages*/) const override { return {kNone, kNone}; }

  bool CanResume(Chain chain) const override { return pool().Find(chain.back()).has_value(); }

  void Resume(Table& table, Chain chain) override {
    Release(table);
    pool().Share(table[kSource] = pool().Find(chain.back()).value());
  }

  void Reserve(Table& table, size_t /*length*/) override { table[kDestination] = pool().Take(); }

  void Commit(Table& table) override {
    if (table[kSource] != kNone) pool().Release(table[kSource]);
    table[kSource] = std::exchange(table[kDestination], kNone);
  }

  void RollBack(Table& table, size_t /*length*/) override {
    pool().Release(std::exchange(table[kDestination], kNone));
  }

  void Publish(Table& table, Chain chain, size_t /*known*/, size_t length) override {
    if (length == chain.size() * page_length()) pool().Name(table[kSource], chain.back());
  }

 private:
  static constexpr int32_t kNone = -1;
  static constexpr size_t kSource = 0;
  static constexpr size_t kDestination = 1;
};

}  // namespace

std::unique_ptr<StateGroup> StateGroup::Create(const manifest::StateGroup& rule, size_t pages,
                                               size_t page_length) {
  if (rule.is_recurrent()) return std::make_unique<RecurrentGroup>(pages, page_length);
  return std::make_unique<WindowGroup>(pages, page_length, rule.window());
}

void StateGroup::Release(const Table& table) {
  for (const int32_t page : table) {
    if (page > 0) pool_.Release(page);
  }
}

}  // namespace berth
