// The Metal double's classes, and its one device.

#include <cstdlib>
#include <cstring>

#include "tests/doubles/metal_queue.h"

namespace berth::doubles {
namespace {

using objc::Find;
using objc::Message;
using objc::Object;
using objc::Word;

constexpr Word kDeviceBytes = Word{512} << 20;
constexpr Word kMostBufferBytes = Word{256} << 20;
constexpr size_t kPageBytes = 16384;

struct CompileOptions : Object {
  CompileOptions() {
    On("setMathMode:", [this](const Message& m) { is_safe = m.words[0] == 0; });
    On("setMathFloatingPointFunctions:",
       [this](const Message& m) { is_precise = m.words[0] == 1; });
    On("setLanguageVersion:", [](const Message&) {});
  }

  bool is_safe = false;
  bool is_precise = false;
};

// It does not compile the text: the kernels are those that were built from the same files.
Word NewLibrary(const Message& message) {
  const auto& options = Find<CompileOptions>(message.words[1]);
  if (!options.is_safe || !options.is_precise)
    objc::Abort("fast maths would not give what the kernels here do");
  if (Find<objc::String>(message.words[0]).text.find("#include \"") != std::string::npos)
    objc::Abort("the source includes a file");
  auto* library = new Object;
  library->On("newFunctionWithName:", [](const Message& m) -> Word {
    const std::string& name = Find<objc::String>(m.words[0]).text;
    return FindKernel(name) != nullptr ? (new objc::String(name))->handle : 0;
  });
  return library->handle;
}

Word NewPipeline(const Message& message) {
  auto* pipeline = new metal::Pipeline;
  pipeline->kernel = FindKernel(Find<objc::String>(message.words[0]).text);
  pipeline->On("maxTotalThreadsPerThreadgroup", [](const Message&) { return 1024; });
  return pipeline->handle;
}

Word NewBuffer(const Message& message) {
  const Word size = message.words[0];
  void* bytes = nullptr;
  if (size == 0 || size > kMostBufferBytes || posix_memalign(&bytes, kPageBytes, size) != 0)
    return 0;
  auto* buffer = new metal::Buffer;
  buffer->bytes = {std::memset(bytes, 0, size), std::free};
  buffer->size = size;
  for (const char* selector : {"gpuAddress", "contents"})
    buffer->On(selector, [bytes](const Message&) { return bytes; });
  return buffer->handle;
}

Word NewDevice() {
  auto* device = new Object;
  device->On("name", [](const Message&) {
    return (new objc::String("test double, not a GPU"))->Autorelease();
  });
  for (const char* selector : {"registryID", "hasUnifiedMemory", "supportsFamily:"})
    device->On(selector, [](const Message&) { return 1; });
  device->On("recommendedMaxWorkingSetSize", [](const Message&) { return kDeviceBytes; });
  device->On("maxBufferLength", [](const Message&) { return kMostBufferBytes; });
  device->On("newLibraryWithSource:options:error:", NewLibrary);
  device->On("newComputePipelineStateWithFunction:error:", NewPipeline);
  device->On("newBufferWithLength:options:", NewBuffer);
  device->On("newCommandQueue", [](const Message&) { return metal::NewQueue()->handle; });
  device->On("newFence", [](const Message&) { return (new metal::Fence)->handle; });
  device->On("newResidencySetWithDescriptor:error:", [](const Message& m) {
    Find<Object>(m.words[0]);
    return (new metal::ResidencySet)->handle;
  });
  return device->handle;
}

}  // namespace

Object* objc::NewClass(std::string_view name) {
  auto result = std::make_unique<Object>();
  if (name == "NSString") {
    result->On("stringWithUTF8String:",
               [](const Message& m) { return (new String(m.Pointer<char>(0)))->Autorelease(); });
  } else if (name == "MTLCompileOptions") {
    result->On("new", [](const Message&) { return (new CompileOptions)->handle; });
  } else if (name == "MTLResidencySetDescriptor") {
    result->On("new", [](const Message&) { return (new Object)->handle; });
  } else {
    return nullptr;
  }
  return result.release();
}

extern "C" Word MTLCopyAllDevices() {
  const std::lock_guard lock(objc::TheLock());
  static const Word kDevice = NewDevice();
  auto* array = new Object;
  array->On("count", [](const Message&) { return 1; });
  array->On("objectAtIndex:", [](const Message&) { return kDevice; });
  return array->handle;
}

}  // namespace berth::doubles
