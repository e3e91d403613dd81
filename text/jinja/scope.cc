#include "text/jinja/scope.h"

#include "text/jinja/budget.h"

namespace berth::jinja {

const Scope& Scopes::Find(uint64_t serial) const {
  for (const Scope* scope : stack_) {
    if (scope->serial() == serial) return *scope;
  }
  Fail({"it calls a macro after the end of the block that defined it"});
}

Scope::Scope(Scopes& scopes, const Scope* parent)
    : scopes_(scopes), parent_(parent), serial_(++scopes.count_) {
  scopes.stack_.push_back(this);
}

size_t Scope::IndexOf(std::string_view name) const {
  size_t index = 0;
  while (index < variables_.size() && variables_[index].first != name) ++index;
  Spend(1 + (index + 1) * (1 + name.size() / 16) / 16);
  return index;
}

const Value* Scope::Find(std::string_view name) const {
  const size_t index = IndexOf(name);
  if (index < variables_.size()) return &variables_[index].second;
  return parent_ != nullptr ? parent_->Find(name) : nullptr;
}

void Scope::Set(std::string_view name, Value value) {
  const size_t index = IndexOf(name);
  if (index == variables_.size()) variables_.emplace_back(name, Value());
  variables_[index].second = std::move(value);
}

}  // namespace berth::jinja
