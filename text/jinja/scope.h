#ifndef BERTH_TEXT_JINJA_SCOPE_H_
#define BERTH_TEXT_JINJA_SCOPE_H_

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/value.h"

namespace berth::jinja {

class Scope;

// The scopes that exist. A macro finds the scope that defined it here, by serial number, since the
// macro may outlive that scope.
class Scopes {
 public:
  // Throws a Failure if that scope has ended.
  const Scope& Find(uint64_t serial) const;

 private:
  friend class Scope;

  std::vector<const Scope*> stack_;
  uint64_t count_ = 0;
};

// The variables of the template, of one turn of a loop, or of one call of a macro.
// Scopes must end in the reverse of the order in which they began.
class Scope {
 public:
  Scope(Scopes& scopes, const Scope* parent);
  Scope(const Scope&) = delete;
  ~Scope() { scopes_.stack_.pop_back(); }

  uint64_t serial() const { return serial_; }

  // Looks here and then in the parents. Null if none has it.
  const Value* Find(std::string_view name) const;
  // Always sets it here. `name` must outlive the scope.
  void Set(std::string_view name, Value value);

 private:
  size_t IndexOf(std::string_view name) const;

  Scopes& scopes_;
  const Scope* const parent_;
  const uint64_t serial_;
  std::vector<std::pair<std::string_view, Value>> variables_;
};

}  // namespace berth::jinja

#endif  // BERTH_TEXT_JINJA_SCOPE_H_
