#include "tests/doubles/objective_c.h"

#include <set>
#include <vector>

#include "tests/doubles/controls.h"

namespace berth::doubles::objc {
namespace {

struct Tables {
  std::recursive_mutex mutex;
  Word last_handle = 0;
  std::map<Word, Object*> objects;
  std::set<std::string> selectors;
  std::map<std::string, Object*> classes;
};

Tables& TheTables() {
  static Tables& tables = *new Tables;
  return tables;
}

thread_local std::vector<std::vector<Word>> pools;

}  // namespace

Object::Object() : handle(++TheTables().last_handle) { TheTables().objects[handle] = this; }

Object::~Object() { TheTables().objects.erase(handle); }

Word Object::Receive(std::string_view selector, const Message& message) {
  const Word own = handle;
  if (selector == "retain" || selector == "release") {
    selector == "retain" ? Retain() : Release();
    return own;
  }
  const auto method = methods_.find(selector);
  if (method == methods_.end()) Abort("unrecognized selector " + std::string(selector));
  return method->second(message);
}

Word Object::Autorelease() {
  if (pools.empty()) Abort("an object is autoreleased on a thread that has no pool");
  return pools.back().emplace_back(handle);
}

void Object::Release() {
  if (--references_ == 0) delete this;
}

String::String(std::string own) : text(std::move(own)) {
  On("UTF8String", [this](const Message&) { return text.c_str(); });
}

std::recursive_mutex& TheLock() { return TheTables().mutex; }

void Abort(std::string_view rule) {
  Violation(rule);
  std::abort();
}

Object* Lookup(Word handle) {
  const auto found = TheTables().objects.find(handle);
  if (found == TheTables().objects.end()) Abort("an object is used after its last release");
  return found->second;
}

// NOLINTBEGIN(readability-identifier-naming, clang-diagnostic-reserved-identifier): the names are
// Apple's.
extern "C" {

void* _NSConcreteStackBlock[32];  // NOLINT(modernize-avoid-c-arrays)

const char* sel_registerName(const char* name) {
  const std::lock_guard lock(TheLock());
  return TheTables().selectors.insert(name).first->c_str();
}

Word objc_getClass(const char* name) {
  const std::lock_guard lock(TheLock());
  Object*& found = TheTables().classes[name];
  if (found == nullptr) found = NewClass(name);
  return found != nullptr ? found->handle : 0;
}

// On x86-64, this takes every call of up to four words, or of two structs that are passed in
// memory.
Word objc_msgSend(Word receiver, const char* selector, Word a, Word b, Word c, Word d, Size first,
                  Size second) {
  const std::lock_guard lock(TheLock());
  return receiver != 0 ? Lookup(receiver)->Receive(selector, {{a, b, c, d}, {first, second}}) : 0;
}

Word objc_autoreleasePoolPush() {
  pools.emplace_back();
  return pools.size();
}

void objc_autoreleasePoolPop(Word token) {
  const std::lock_guard lock(TheLock());
  if (token != pools.size()) Abort("a pool is popped out of turn");
  for (const Word handle : pools.back()) Lookup(handle)->Release();
  pools.pop_back();
}
}
// NOLINTEND(readability-identifier-naming, clang-diagnostic-reserved-identifier)

}  // namespace berth::doubles::objc
