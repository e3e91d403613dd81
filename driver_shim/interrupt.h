// An extension of Berth's own drivers, with which they can be closed although a call hangs.
//
// The ABI lets no call overlap close(). So a reset that never returns must first be made to
// return. A third-party driver needs no such extension, as its worker process can be killed.

#ifndef BERTH_DRIVER_SHIM_INTERRUPT_H_
#define BERTH_DRIVER_SHIM_INTERRUPT_H_

#include <cstddef>
#include <string_view>

#include "abi/berth_driver.h"
#include "driver_shim/thunk.h"

namespace berth {

struct InterruptExtension {
  static constexpr const char* kName = "berth.interrupt";

  size_t struct_size;
  // Makes every call that is blocked return an error soon. Only close() may follow.
  void (*interrupt)(berth_driver* driver);
};

// A get_extension() for a class with the methods Inject(), Interrupt(), SetTiming() and
// GetCommandTimes().
template <typename Class>
const void* AllExtensions(berth_driver* driver, const char* name) {
  static constexpr InterruptExtension kInterrupt = {
      sizeof(InterruptExtension), [](berth_driver* self) { DriverAs<Class>(self).Interrupt(); }};
  if (name != nullptr && std::string_view(name) == InterruptExtension::kName) return &kInterrupt;
  static constexpr berth_profile_extension kProfile = {sizeof(kProfile), kThunk<&Class::SetTiming>,
                                                       kThunk<&Class::GetCommandTimes>};
  if (name != nullptr && std::string_view(name) == BERTH_PROFILE_EXTENSION) return &kProfile;
  return FaultsExtension<&Class::Inject>(driver, name);
}

}  // namespace berth

#endif  // BERTH_DRIVER_SHIM_INTERRUPT_H_
