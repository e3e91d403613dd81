// As much of the Objective-C runtime as Metal takes.

#ifndef BERTH_DRIVER_SHIM_METAL_OBJECTS_H_
#define BERTH_DRIVER_SHIM_METAL_OBJECTS_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"

namespace berth::metal {

using Id = void*;
using Integer = uint64_t;  // NSUInteger.

struct Runtime {
  // Once it has succeeded, the rest of this header may be used.
  static absl::Status Load(const std::string& framework);

  void* (*selector)(const char*);
  Id (*find_class)(const char*);
  void (*send)();
  void* (*push_pool)();
  void (*pop_pool)(void*);
  Id (*copy_all_devices)();
  void* stack_block_class;
};
const Runtime& TheRuntime();

// The types must be exactly the method's: nothing checks them.
template <typename Result = void, typename... Arguments>
Result Send(Id receiver, const char* selector, Arguments... arguments) {
  const Runtime& runtime = TheRuntime();
  return reinterpret_cast<Result (*)(Id, void*, Arguments...)>(runtime.send)(
      receiver, runtime.selector(selector), arguments...);
}

struct Releaser {
  void operator()(Id object) const { Send(object, "release"); }
};
// What a method that starts with "new" or "copy" returns, or what has been retained.
using Owned = std::unique_ptr<void, Releaser>;

inline Owned New(const char* class_name) {
  return Owned(Send<Id>(TheRuntime().find_class(class_name), "new"));
}

// Other methods' results last as long as the thread's innermost one of these, which it must have.
class Pool {
 public:
  Pool() : token_(TheRuntime().push_pool()) {}
  Pool(const Pool&) = delete;
  ~Pool() { TheRuntime().pop_pool(token_); }

 private:
  void* token_;
};

Id ToString(const char* text);
// Both take nil.
std::string FromString(Id string);
std::string DescribeError(Id error);

}  // namespace berth::metal

#endif  // BERTH_DRIVER_SHIM_METAL_OBJECTS_H_
