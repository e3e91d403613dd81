// A double of the Objective-C runtime: messages, reference counts and autorelease pools.

#ifndef BERTH_TESTS_DOUBLES_OBJECTIVE_C_H_
#define BERTH_TESTS_DOUBLES_OBJECTIVE_C_H_

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <type_traits>

namespace berth::doubles::objc {

using Word = uint64_t;

struct Size {
  Word width;
  Word height;
  Word depth;
};

// Whatever was in the places of a call's arguments.
struct Message {
  template <typename T>
  T* Pointer(size_t index) const {
    return reinterpret_cast<T*>(words[index]);  // NOLINT(performance-no-int-to-ptr)
  }

  std::array<Word, 4> words;
  std::array<Size, 2> sizes;
};

// A new one has one reference. Its handle is never used again, so a stale one is always found out.
class Object {
 public:
  Object();
  Object(const Object&) = delete;
  virtual ~Object();

  template <typename Method>
  void On(std::string_view selector, Method method) {
    methods_[selector] = [method](const Message& message) -> Word {
      if constexpr (std::is_void_v<decltype(method(message))>) {
        method(message);
        return 0;
      } else {
        return (Word)method(message);  // NOLINT(google-readability-casting): a number or a pointer.
      }
    };
  }

  Word Receive(std::string_view selector, const Message& message);
  Word Autorelease();
  void Retain() { ++references_; }
  void Release();

  const Word handle;

 private:
  int references_ = 1;
  std::map<std::string_view, std::function<Word(const Message&)>> methods_;
};

struct String : Object {
  explicit String(std::string own);
  const std::string text;
};

// Messages hold it. It guards every object.
std::recursive_mutex& TheLock();

// Ends the process, as Metal's validation layer does.
[[noreturn]] void Abort(std::string_view rule);

Object* Lookup(Word handle);

template <typename T>
T& Find(Word handle) {
  T* object = dynamic_cast<T*>(Lookup(handle));
  if (object == nullptr) Abort("an argument is not a live object of its class");
  return *object;
}

// The framework's classes, by name. Null if it has none such.
Object* NewClass(std::string_view name);

}  // namespace berth::doubles::objc

#endif  // BERTH_TESTS_DOUBLES_OBJECTIVE_C_H_
