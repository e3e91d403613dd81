#include "driver_shim/metal/objects.h"

#include <mutex>

#include "base/status.h"
#include "driver_shim/gpu/system.h"

namespace berth::metal {
namespace {

Runtime runtime;

}  // namespace

const Runtime& TheRuntime() { return runtime; }

absl::Status Runtime::Load(const std::string& framework) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (runtime.send != nullptr) return absl::OkStatus();
  // The rest is found in the libraries that the framework itself needs.
  BERTH_ASSIGN_OR_RETURN(gpu::Library library, gpu::Library::Open(framework, "macOS"));
  Runtime found = {};
  library.Find("sel_registerName", found.selector);
  library.Find("objc_getClass", found.find_class);
  library.Find("objc_msgSend", found.send);
  library.Find("objc_autoreleasePoolPush", found.push_pool);
  library.Find("objc_autoreleasePoolPop", found.pop_pool);
  library.Find("MTLCopyAllDevices", found.copy_all_devices);
  library.Find("_NSConcreteStackBlock", found.stack_block_class);
  if (library.status().ok()) runtime = found;
  return library.status();
}

Id ToString(const char* text) {
  return Send<Id>(runtime.find_class("NSString"), "stringWithUTF8String:", text);
}

std::string FromString(Id string) {
  return string != nullptr ? Send<const char*>(string, "UTF8String") : "";
}

std::string DescribeError(Id error) {
  return error != nullptr ? FromString(Send<Id>(error, "localizedDescription"))
                          : "Metal gave no reason";
}

}  // namespace berth::metal
