// A plan's kernels are one graph. Its copies have streams of their own, joined to it by events, so
// that they overlap other plans' kernels.

#include "driver_shim/cuda/device.h"

#include <cstring>
#include <thread>

#include "base/status.h"
#include "kernels/gpu/embedded.h"

namespace berth::cuda {
namespace {

using Clock = std::chrono::steady_clock;

// A callback would never come after a fault, so ends are polled for. A sleep takes longer than a
// small model's decode step can spare, and so comes only after this.
constexpr auto kEagerTime = std::chrono::milliseconds(5);
constexpr auto kPollInterval = std::chrono::microseconds(50);

// What the objects of a device need of it.
struct Context {
  // Every call may come from a thread that has another context, or none.
  absl::Status Enter() const { return BERTH_CUDA(api, CtxSetCurrent, handle); }

  absl::Status Enqueue(const gpu::Copy& copy, CUstream stream) const {
    if (copy.from->mapped != nullptr)
      return BERTH_CUDA(api, MemcpyHtoDAsync, copy.to->address + copy.to_offset,
                        copy.from->mapped + copy.from_offset, copy.size, stream);
    if (copy.to->mapped == nullptr)
      return BERTH_CUDA(api, MemcpyDtoDAsync, copy.to->address + copy.to_offset,
                        copy.from->address + copy.from_offset, copy.size, stream);
    return BERTH_CUDA(api, MemcpyDtoHAsync, copy.to->mapped + copy.to_offset,
                      copy.from->address + copy.from_offset, copy.size, stream);
  }

  const Api& api;
  CUcontext handle = nullptr;
  CUstream uploads = nullptr;
  CUstream kernels = nullptr;
  CUstream downloads = nullptr;
  CUstream errands = nullptr;  // For captures, and for what is waited for at once.
};

struct Buffer final : gpu::Buffer {
  explicit Buffer(const Context& owner) : context(owner) {}
  ~Buffer() override {
    context.Enter().IgnoreError();
    if (mapped != nullptr) {
      context.api.MemFreeHost(mapped);
    } else if (address != 0) {
      context.api.MemFree(address);
    }
  }

  const Context& context;
};

class Graph final : public gpu::Recording {
 public:
  Graph(const Context& context, const gpu::Work& work)
      : context_(context), api_(context.api), uploads_(work.uploads), downloads_(work.downloads) {}

  ~Graph() override {
    context_.Enter().IgnoreError();
    if (graph_ != nullptr) api_.GraphExecDestroy(graph_);
    for (CUevent event : {uploaded_, computed_, downloaded_}) {
      if (event != nullptr) api_.EventDestroy(event);
    }
  }

  // `functions` go by entry.
  absl::Status Capture(std::span<const gpu::Dispatch> dispatches,
                       std::span<const CUfunction> functions) {
    for (CUevent* event : {&uploaded_, &computed_, &downloaded_})
      BERTH_RETURN_IF_ERROR(BERTH_CUDA(api_, EventCreate, event, CU_EVENT_DISABLE_TIMING));
    if (dispatches.empty()) return absl::OkStatus();
    // The default mode would bar calls in other threads too.
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api_, StreamBeginCapture, context_.errands,
                                     CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    absl::Status status;
    for (gpu::Dispatch dispatch : dispatches) {
      void* argument = &dispatch.arguments;
      status.Update(BERTH_CUDA(api_, LaunchKernel, functions[dispatch.entry], dispatch.groups(), 1,
                               1, gpu::kThreads, 1, 1, 0, context_.errands, &argument, nullptr));
    }
    // It must be ended even after an error.
    CUgraph captured = nullptr;
    status.Update(BERTH_CUDA(api_, StreamEndCapture, context_.errands, &captured));
    if (status.ok()) status = BERTH_CUDA(api_, GraphInstantiateWithFlags, &graph_, captured, 0);
    if (captured != nullptr) api_.GraphDestroy(captured);
    return status;
  }

  absl::Status Submit() override {
    const absl::Status status = Enqueue();
    // Some of it may be on its way, and no completion will follow.
    return status.ok() ? status : gpu::Lost(status.message());
  }

  absl::StatusOr<bool> Await(std::chrono::milliseconds patience) override {
    BERTH_RETURN_IF_ERROR(context_.Enter());
    const Clock::time_point deadline = Clock::now() + patience;
    for (Clock::time_point now; now < deadline; now = Clock::now()) {
      const CUresult result = api_.EventQuery(downloaded_);
      if (result == CUDA_SUCCESS) return true;
      if (result != CUDA_ERROR_NOT_READY) return api_.Check(result, "cuEventQuery");
      now < submitted_ + kEagerTime ? std::this_thread::yield()
                                    : std::this_thread::sleep_for(kPollInterval);
    }
    return false;
  }

 private:
  absl::Status Enqueue() {
    submitted_ = Clock::now();
    BERTH_RETURN_IF_ERROR(context_.Enter());
    for (const gpu::Copy& copy : uploads_)
      BERTH_RETURN_IF_ERROR(context_.Enqueue(copy, context_.uploads));
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api_, EventRecord, uploaded_, context_.uploads));
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api_, StreamWaitEvent, context_.kernels, uploaded_, 0));
    if (graph_ != nullptr)
      BERTH_RETURN_IF_ERROR(BERTH_CUDA(api_, GraphLaunch, graph_, context_.kernels));
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api_, EventRecord, computed_, context_.kernels));
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api_, StreamWaitEvent, context_.downloads, computed_, 0));
    for (const gpu::Copy& copy : downloads_)
      BERTH_RETURN_IF_ERROR(context_.Enqueue(copy, context_.downloads));
    return BERTH_CUDA(api_, EventRecord, downloaded_, context_.downloads);
  }

  const Context& context_;
  const Api& api_;
  const std::vector<gpu::Copy> uploads_;
  const std::vector<gpu::Copy> downloads_;
  CUgraphExec graph_ = nullptr;
  CUevent uploaded_ = nullptr;
  CUevent computed_ = nullptr;
  CUevent downloaded_ = nullptr;
  Clock::time_point submitted_;
};

class Device final : public gpu::Device {
 public:
  Device(const Api& api, CUdevice handle) : api_(api), handle_(handle), context_{api} {}

  ~Device() override {
    if (context_.handle == nullptr) return;
    context_.Enter().IgnoreError();
    for (CUstream* stream : Streams()) {
      if (*stream != nullptr) api_.StreamDestroy(*stream);
    }
    if (module_ != nullptr) api_.ModuleUnload(module_);
    api_.CtxSetCurrent(nullptr);
    api_.DevicePrimaryCtxRelease(handle_);
  }

  absl::Status Start() {
    if (Api::is_ruined()) return gpu::Lost("after a fatal error, CUDA needs a new process");
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api_, DevicePrimaryCtxRetain, &context_.handle, handle_));
    BERTH_RETURN_IF_ERROR(context_.Enter());
    for (CUstream* stream : Streams())
      BERTH_RETURN_IF_ERROR(BERTH_CUDA(api_, StreamCreate, stream, CU_STREAM_NON_BLOCKING));
    BERTH_RETURN_IF_ERROR(
        BERTH_CUDA(api_, ModuleLoadData, &module_, gpu::CudaFile("cuda.fatbin").begin()));
    // Finding a function also loads it, which a capture would not allow.
    for (const gpu::Entry& entry : gpu::kEntries)
      BERTH_RETURN_IF_ERROR(
          BERTH_CUDA(api_, ModuleGetFunction, &functions_.emplace_back(), module_, entry.name));
    return absl::OkStatus();
  }

  bool is_unified() const override { return false; }

  absl::StatusOr<std::unique_ptr<gpu::Buffer>> Allocate(uint64_t size) override {
    BERTH_RETURN_IF_ERROR(context_.Enter());
    auto buffer = std::make_unique<Buffer>(context_);
    CUdeviceptr address = 0;
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api_, MemAlloc, &address, size));
    buffer->address = address;
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api_, MemsetD8Async, address, 0, size, context_.errands));
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api_, StreamSynchronize, context_.errands));
    return buffer;
  }

  absl::StatusOr<std::unique_ptr<gpu::Buffer>> AllocateOnHost(uint64_t size) override {
    BERTH_RETURN_IF_ERROR(context_.Enter());
    auto buffer = std::make_unique<Buffer>(context_);
    void* mapped = nullptr;
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api_, MemHostAlloc, &mapped, size, CU_MEMHOSTALLOC_DEVICEMAP));
    buffer->mapped = static_cast<std::byte*>(std::memset(mapped, 0, size));
    CUdeviceptr address = 0;
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api_, MemHostGetDevicePointer, &address, mapped, 0));
    buffer->address = address;
    return buffer;
  }

  absl::Status CopyNow(const gpu::Copy& copy) override {
    BERTH_RETURN_IF_ERROR(context_.Enter());
    BERTH_RETURN_IF_ERROR(context_.Enqueue(copy, context_.errands));
    return BERTH_CUDA(api_, StreamSynchronize, context_.errands);
  }

  absl::Status Reach(const gpu::Adapter& peer) override {
    BERTH_RETURN_IF_ERROR(context_.Enter());
    const CUdevice other = static_cast<const Card&>(peer).handle;
    CUcontext context = nullptr;
    BERTH_RETURN_IF_ERROR(BERTH_CUDA(api_, DevicePrimaryCtxRetain, &context, other));
    const CUresult result = api_.CtxEnablePeerAccess(context, 0);
    api_.DevicePrimaryCtxRelease(other);
    if (result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) return absl::OkStatus();
    return api_.Check(result, "cuCtxEnablePeerAccess");
  }

  absl::StatusOr<std::unique_ptr<gpu::Recording>> Record(const gpu::Work& work) override {
    BERTH_RETURN_IF_ERROR(context_.Enter());
    auto graph = std::make_unique<Graph>(context_, work);
    BERTH_RETURN_IF_ERROR(graph->Capture(work.dispatches, functions_));
    return graph;
  }

 private:
  std::array<CUstream*, 4> Streams() {
    return {&context_.uploads, &context_.kernels, &context_.downloads, &context_.errands};
  }

  const Api& api_;
  const CUdevice handle_;
  Context context_;
  CUmodule module_ = nullptr;
  std::vector<CUfunction> functions_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<gpu::Device>> OpenDevice(const Api& api, CUdevice handle) {
  auto device = std::make_unique<Device>(api, handle);
  BERTH_RETURN_IF_ERROR(device->Start());
  return device;
}

}  // namespace berth::cuda
