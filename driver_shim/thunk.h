// Builds a driver's table of C calls from the methods of a C++ class, whose address
// serves as the berth_driver.

#ifndef BERTH_DRIVER_SHIM_THUNK_H_
#define BERTH_DRIVER_SHIM_THUNK_H_

#include <exception>
#include <string_view>
#include <type_traits>

#include "base/status.h"
#include "driver_shim/abi.h"

namespace berth {

template <typename Class>
Class& DriverAs(berth_driver* driver) {
  return *reinterpret_cast<Class*>(driver);
}

// `function` returns an absl::Status.
template <typename Function>
berth_status CatchExceptions(berth_error* error, const Function& function) {
  try {
    return ToAbi(function(), error);
  } catch (const std::exception& exception) {
    SetText(error->message, exception.what());
    return BERTH_INTERNAL;
  }
}

template <typename T>
bool IsNullPointer(T argument) {
  if constexpr (std::is_pointer_v<T>) return argument == nullptr;
  return false;
}

template <auto kMethod, typename Class, typename... Arguments>
berth_status CallMethod(berth_driver* driver, Arguments... arguments, berth_error* error) {
  return CatchExceptions(error, [&] {
    if ((IsNullPointer(driver) || ... || IsNullPointer(arguments)))
      return Invalid("an argument is null");
    return (DriverAs<Class>(driver).*kMethod)(arguments...);
  });
}

template <auto kMethod, typename Class, typename... Arguments>
constexpr auto ThunkFor(absl::Status (Class::* /*method*/)(Arguments...)) {
  return +[](berth_driver* driver, Arguments... arguments, berth_error* error) {
    return CallMethod<kMethod, Class, Arguments...>(driver, arguments..., error);
  };
}

template <auto kMethod, typename Class, typename... Arguments>
constexpr auto ThunkFor(absl::Status (Class::* /*method*/)(Arguments...) const) {
  return ThunkFor<kMethod>(static_cast<absl::Status (Class::*)(Arguments...)>(nullptr));
}

// The C call for a method that takes the same arguments, less the driver and the
// error. It refuses null pointers.
template <auto kMethod>
inline constexpr auto kThunk = ThunkFor<kMethod>(kMethod);

// A get_extension() for a driver whose one extension is fault injection.
template <auto kInject>
const void* FaultsExtension(berth_driver* /*driver*/, const char* name) {
  static constexpr berth_faults_extension kFaults = {sizeof(kFaults), kThunk<kInject>};
  return name != nullptr && std::string_view(name) == BERTH_FAULTS_EXTENSION ? &kFaults : nullptr;
}

}  // namespace berth

#endif  // BERTH_DRIVER_SHIM_THUNK_H_
