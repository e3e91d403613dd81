// Kernels reach buffers by address, so Metal cannot see what they use. A residency set keeps the
// buffers in place, and barriers and a fence keep the order. A command buffer runs only once, so a
// plan is encoded anew for each job.

#include "driver_shim/metal/device.h"

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "base/mutex.h"
#include "base/status.h"
#include "kernels/gpu/embedded.h"

namespace berth::metal {
namespace {

// Metal's own enumerations.
constexpr Integer kSharedAndUntracked = 1 << 8;
constexpr Integer kMathModeSafe = 0;
constexpr Integer kPreciseFunctions = 1;
constexpr Integer kLanguageVersion3 = 3 << 16;
constexpr Integer kConcurrentDispatch = 1;
constexpr Integer kBufferScope = 1;
constexpr Integer kStatusCompleted = 4;
constexpr Integer kErrorAccessRevoked = 4;

struct Size {
  Integer width;
  Integer height = 1;
  Integer depth = 1;
};

std::atomic<bool> is_access_revoked = false;

// What the objects of a device need of it.
struct Context {
  Owned queue;
  Owned residents;
  Owned fence;
  std::array<Owned, gpu::kEntries.size()> pipelines;
};

struct Buffer final : gpu::Buffer {
  Buffer(Id residency_set, Owned own) : residents(residency_set), handle(std::move(own)) {
    address = Send<uint64_t>(handle.get(), "gpuAddress");
    mapped = Send<std::byte*>(handle.get(), "contents");
    Send(residents, "addAllocation:", handle.get());
    Send(residents, "commit");
  }
  ~Buffer() override {
    const Pool pool;
    Send(residents, "removeAllocation:", handle.get());
    Send(residents, "commit");
  }

  Id residents;
  Owned handle;
};

class Commands final : public gpu::Recording {
 public:
  Commands(const Context& context, std::vector<gpu::Dispatch> dispatches)
      : context_(context), dispatches_(std::move(dispatches)) {}

  // Its handler must not outlive it.
  ~Commands() override {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [&] { return !is_running_; });
  }

  absl::Status Submit() override {
    const Pool pool;
    Id commands = Send<Id>(context_.queue.get(), "commandBuffer");
    Id encoder = Send<Id>(commands, "computeCommandEncoderWithDispatchType:", kConcurrentDispatch);
    if (encoder == nullptr) return absl::UnavailableError("Metal gave no command buffer");
    Send(encoder, "waitForFence:", context_.fence.get());
    for (const gpu::Dispatch& dispatch : dispatches_) {
      Send(encoder, "setComputePipelineState:", context_.pipelines[dispatch.entry].get());
      Send(encoder, "setBytes:length:atIndex:", &dispatch.arguments,
           Integer{sizeof(dispatch.arguments)}, Integer{0});
      Send(encoder, "setThreadgroupMemoryLength:atIndex:",
           Integer{16} * gpu::kEntries[dispatch.entry].shared_quads, Integer{0});
      Send(encoder, "dispatchThreadgroups:threadsPerThreadgroup:", Size{dispatch.groups()},
           Size{gpu::kThreads});
      Send(encoder, "memoryBarrierWithScope:", kBufferScope);
    }
    Send(encoder, "updateFence:", context_.fence.get());
    Send(encoder, "endEncoding");
    // Unlike a signal that is encoded, this also comes when the work is killed.
    static constexpr Handler::Description kDescription = {0, sizeof(Handler)};
    const Handler handler = {TheRuntime().stack_block_class, 0, 0, OnEnd, &kDescription, this};
    Send(commands, "addCompletedHandler:", &handler);
    {
      const std::lock_guard lock(mutex_);
      is_running_ = true;
    }
    Send(commands, "commit");
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Await(std::chrono::milliseconds patience) override {
    std::unique_lock lock(mutex_);
    if (!ended_.wait_for(lock, patience, [&] { return !is_running_; })) return false;
    BERTH_RETURN_IF_ERROR(status_);
    return true;
  }

 private:
  // A block, as the compiler would lay it out. Metal copies it.
  struct Handler {
    struct Description {
      uint64_t reserved;
      uint64_t size;
    };
    void* own_class;
    int32_t flags;
    int32_t reserved;
    void (*invoke)(const Handler*, Id);
    const Description* description;
    Commands* owner;
  };

  static void OnEnd(const Handler* handler, Id commands) {
    const Pool pool;
    absl::Status status;
    if (Send<Integer>(commands, "status") != kStatusCompleted) {
      Id error = Send<Id>(commands, "error");
      if (Send<Integer>(error, "code") == kErrorAccessRevoked) is_access_revoked = true;
      status = gpu::Lost(DescribeError(error));
    }
    Commands& owner = *handler->owner;
    const std::lock_guard lock(owner.mutex_);
    owner.status_ = status;
    owner.is_running_ = false;
    owner.ended_.notify_all();
  }

  const Context& context_;
  const std::vector<gpu::Dispatch> dispatches_;
  std::mutex mutex_;
  std::condition_variable ended_;
  // These two are guarded by mutex_.
  bool is_running_ = false;
  absl::Status status_;
};

class Device final : public gpu::Device {
 public:
  explicit Device(Id handle) : handle_(handle) {}

  ~Device() override {
    const Pool pool;
    if (context_.residents != nullptr)
      Send(context_.queue.get(), "removeResidencySet:", context_.residents.get());
    context_ = {};
    library_.reset();
  }

  absl::Status Start() {
    if (is_access_revoked) return gpu::Lost("the system takes no more work from this process");
    const Pool pool;
    // The default would allow results that differ from the reference's.
    const Owned options = New("MTLCompileOptions");
    Send(options.get(), "setMathMode:", kMathModeSafe);
    Send(options.get(), "setMathFloatingPointFunctions:", kPreciseFunctions);
    Send(options.get(), "setLanguageVersion:", kLanguageVersion3);
    Id error = nullptr;
    library_.reset(Send<Id>(handle_, "newLibraryWithSource:options:error:",
                            ToString(std::string(gpu::MetalFile("whole.metal")).c_str()),
                            options.get(), &error));
    if (library_ == nullptr)
      return absl::InternalError("the kernels do not compile: " + DescribeError(error));
    context_.queue.reset(Send<Id>(handle_, "newCommandQueue"));
    context_.fence.reset(Send<Id>(handle_, "newFence"));
    if (context_.queue == nullptr || context_.fence == nullptr)
      return absl::InternalError("Metal gave no queue");
    context_.residents.reset(Send<Id>(handle_, "newResidencySetWithDescriptor:error:",
                                      New("MTLResidencySetDescriptor").get(), &error));
    if (context_.residents == nullptr) return absl::InternalError(DescribeError(error));
    Send(context_.queue.get(), "addResidencySet:", context_.residents.get());
    return absl::OkStatus();
  }

  bool is_unified() const override { return true; }

  // Metal clears it.
  absl::StatusOr<std::unique_ptr<gpu::Buffer>> Allocate(uint64_t size) override {
    const Pool pool;
    Owned buffer(Send<Id>(handle_, "newBufferWithLength:options:", size, kSharedAndUntracked));
    if (buffer == nullptr) return absl::ResourceExhaustedError("Metal gave no buffer");
    return std::make_unique<Buffer>(context_.residents.get(), std::move(buffer));
  }

  absl::StatusOr<std::unique_ptr<gpu::Buffer>> AllocateOnHost(uint64_t size) override {
    return Allocate(size);
  }

  absl::Status CopyNow(const gpu::Copy& copy) override {
    std::copy_n(copy.from->mapped + copy.from_offset, copy.size, copy.to->mapped + copy.to_offset);
    return absl::OkStatus();
  }

  absl::Status Compile(const gpu::Work& work) override {
    const MutexLock lock(compile_mutex_);
    for (const gpu::Dispatch& dispatch : work.dispatches)
      BERTH_RETURN_IF_ERROR(CompileEntry(dispatch.entry));
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<gpu::Recording>> Record(const gpu::Work& work) override {
    return std::make_unique<Commands>(context_, work.dispatches);
  }

 private:
  absl::Status CompileEntry(size_t entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(compile_mutex_) {
    if (context_.pipelines[entry] != nullptr) return absl::OkStatus();
    const Pool pool;
    const char* name = gpu::kEntries[entry].name;
    const Owned function(Send<Id>(library_.get(), "newFunctionWithName:", ToString(name)));
    Id error = nullptr;
    Owned pipeline(function != nullptr
                       ? Send<Id>(handle_, "newComputePipelineStateWithFunction:error:",
                                  function.get(), &error)
                       : nullptr);
    if (pipeline == nullptr)
      return Error(absl::StatusCode::kInternal, name, ": ", DescribeError(error));
    if (Send<Integer>(pipeline.get(), "maxTotalThreadsPerThreadgroup") < gpu::kThreads)
      return Unimplemented(name, " takes too many registers for this GPU");
    context_.pipelines[entry] = std::move(pipeline);
    return absl::OkStatus();
  }

  Id handle_;
  Owned library_;
  Context context_;
  Mutex compile_mutex_;  // Each pipeline is set once under it, and then read without it.
};

}  // namespace

absl::StatusOr<std::unique_ptr<gpu::Device>> OpenDevice(Id handle) {
  auto device = std::make_unique<Device>(handle);
  BERTH_RETURN_IF_ERROR(device->Start());
  return device;
}

bool IsAccessRevoked() { return is_access_revoked; }

}  // namespace berth::metal
