// The CUDA double's memory, streams, events and graphs.

#include <cudaTypedefs.h>

#include <cstring>
#include <utility>

#include "tests/doubles/cuda_state.h"

namespace berth::doubles::cuda {
namespace {

void* Pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// For a call that may synchronize the device.
void RequireNoCapture() {
  for (const auto& [handle, object] : state.objects) {
    auto* stream = dynamic_cast<Stream*>(object.get());
    if (stream == nullptr || !stream->capture) continue;
    if (!stream->capture->is_global && stream->capture->thread != std::this_thread::get_id())
      continue;
    stream->capture->is_broken = true;
    Refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the call is not allowed during a capture");
  }
}

// It is not cleared.
CUresult Allocate(void** address, size_t size, bool is_pinned) {
  RequireNoCapture();
  if (size == 0) Refuse(CUDA_ERROR_INVALID_VALUE, "an allocation is empty");
  if (!is_pinned && size > kCardBytes - current->used_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
  auto block = std::make_unique<Block>();
  if (posix_memalign(&block->bytes, 256, size) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = std::memset(block->bytes, 0xFF, size);
  block->context = current;
  block->is_pinned = is_pinned;
  current->memory[reinterpret_cast<uint64_t>(*address)] = size;
  if (!is_pinned) current->used_bytes += size;
  state.objects[*address] = std::move(block);
  return CUDA_SUCCESS;
}

void Free(void* address, bool is_pinned) {
  RequireNoCapture();
  if (Find<Block>(address).is_pinned != is_pinned)
    Refuse(CUDA_ERROR_INVALID_VALUE, "memory is freed as the other kind");
  const auto entry = current->memory.extract(reinterpret_cast<uint64_t>(address));
  if (!is_pinned) current->used_bytes -= entry.mapped();
  Destroy<Block>(address);
}

void RequireMemory(const void* start, size_t size, bool is_pinned) {
  const auto address = reinterpret_cast<uint64_t>(start);
  const auto block = std::make_reverse_iterator(current->memory.upper_bound(address));
  if (block == current->memory.rend() || address + size > block->first + block->second ||
      Find<Block>(Pointer(block->first)).is_pinned != is_pinned)
    Refuse(CUDA_ERROR_INVALID_VALUE,
           is_pinned ? "a copy's host memory is not pinned" : "a copy is outside device memory");
}

void Enqueue(CUstream handle, Step step) {
  auto& stream = Find<Stream>(handle);
  stream.capture ? stream.capture->steps.push_back(std::move(step))
                 : stream.queue->steps.push_back(std::move(step));
}

// The memory must be there now, and still when the copy runs.
void EnqueueCopy(void* to, bool is_to_host, const void* from, bool is_from_host, size_t size,
                 CUstream stream) {
  const auto check = [=] {
    RequireMemory(to, size, is_to_host);
    RequireMemory(from, size, is_from_host);
  };
  check();
  Enqueue(stream, [=] {
    check();
    std::memcpy(to, from, size);
    return CUDA_SUCCESS;
  });
}

CUresult Reach(const Mark& mark) {
  while (state.sticky == CUDA_SUCCESS && mark.queue != nullptr &&
         mark.queue->finished < mark.count) {
    const CUresult result = mark.queue->steps.front()();
    if (result == CUDA_ERROR_NOT_READY) return result;
    mark.queue->steps.pop_front();
    ++mark.queue->finished;
    state.sticky = result;
  }
  return state.sticky;
}

CUresult LaunchKernel(CUfunction function, unsigned groups, unsigned threads, CUstream stream,
                      void** parameters) {
  if (groups == 0 || groups > INT32_MAX)
    Refuse(CUDA_ERROR_INVALID_VALUE, "a grid is empty or too large");
  // The values are copied now, and a graph keeps them.
  std::array<uint64_t, kArgumentBytes / 8> arguments{};
  std::memcpy(arguments.data(), parameters[0], kArgumentBytes);
  if (!Find<Stream>(stream).capture) Record("loose_launches");
  Enqueue(stream, [=, launch = std::shared_ptr<Launch>()]() mutable {
    if (launch == nullptr) {
      launch = std::make_shared<Launch>(
          groups, threads, [=] { reinterpret_cast<Kernel>(function)(arguments.data(), nullptr); });
    }
    std::vector<const Memory*> memories = {&current->memory};
    for (const Context* peer : current->peers) memories.push_back(&peer->memory);
    const Fault fault = launch->Run(memories);
    if (fault == Fault::kPaused) return CUDA_ERROR_NOT_READY;
    if (fault == Fault::kNone) return CUDA_SUCCESS;
    if (fault == Fault::kIllegalAddress) return CUDA_ERROR_ILLEGAL_ADDRESS;
    return fault == Fault::kMisaligned ? CUDA_ERROR_MISALIGNED_ADDRESS
                                       : CUDA_ERROR_ILLEGAL_INSTRUCTION;
  });
  return CUDA_SUCCESS;
}

CUresult EndCapture(CUstream handle, CUgraph* graph) {
  std::optional<Stream::Capture>& capture = Find<Stream>(handle).capture;
  *graph = nullptr;
  if (!capture) Refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
  if (capture->thread != std::this_thread::get_id())
    Refuse(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "a capture ends on another thread");
  if (!capture->is_broken) Create<Graph>(graph).steps = std::move(capture->steps);
  capture.reset();
  return *graph != nullptr ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

Stream& Uncaptured(CUstream handle) {
  auto& stream = Find<Stream>(handle);
  if (!stream.capture) return stream;
  stream.capture->is_broken = true;
  Refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is capturing");
}

#define CALL(name, version, ...) \
  {#name, version, Wrap<PFN_cu##name##_v##version, true>(__VA_ARGS__)}

std::vector<Call> MemoryCalls() {
  return {
      CALL(MemAlloc, 3020,
           [](CUdeviceptr* address, size_t size) {
             return Allocate(reinterpret_cast<void**>(address), size, false);
           }),
      CALL(MemFree, 3020, [](CUdeviceptr address) { Free(Pointer(address), false); }),
      CALL(MemHostAlloc, 2020,
           [](void** address, size_t size, unsigned) { return Allocate(address, size, true); }),
      CALL(MemFreeHost, 2000, [](void* address) { Free(address, true); }),
      CALL(MemHostGetDevicePointer, 3020,
           [](CUdeviceptr* address, void* host, unsigned) {
             RequireMemory(host, 1, true);
             *address = reinterpret_cast<CUdeviceptr>(host);
           }),
      CALL(MemsetD8Async, 3020,
           [](CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
             Enqueue(stream, [=] {
               RequireMemory(Pointer(to), size, false);
               std::memset(Pointer(to), value, size);
               return CUDA_SUCCESS;
             });
           }),
      CALL(MemcpyHtoDAsync, 3020,
           [](CUdeviceptr to, const void* from, size_t size, CUstream stream) {
             EnqueueCopy(Pointer(to), false, from, true, size, stream);
           }),
      CALL(MemcpyDtoHAsync, 3020,
           [](void* to, CUdeviceptr from, size_t size, CUstream stream) {
             EnqueueCopy(to, true, Pointer(from), false, size, stream);
           }),
      CALL(MemcpyDtoDAsync, 3020,
           [](CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
             EnqueueCopy(Pointer(to), false, Pointer(from), false, size, stream);
           }),
      CALL(CtxEnablePeerAccess, 4000,
           [](CUcontext handle, unsigned) {
             const auto* peer = reinterpret_cast<const Context*>(handle);
             if (peer->retains == 0 || !AreLinked(current->card, peer->card))
               Refuse(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "the context is no peer");
             return current->peers.insert(peer).second ? CUDA_SUCCESS
                                                       : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
           }),
  };
}

std::vector<Call> StreamCalls() {
  return {
      CALL(StreamCreate, 2000, [](CUstream* stream, unsigned) { Create<Stream>(stream); }),
      CALL(StreamDestroy, 4000, [](CUstream stream) { Destroy<Stream>(stream); }),
      CALL(StreamSynchronize, 2000,
           [](CUstream stream) { return Reach(Uncaptured(stream).End()); }),
      // It waits for the record that was made before this call.
      CALL(StreamWaitEvent, 3020,
           [](CUstream stream, CUevent event, unsigned) {
             Enqueue(stream, [mark = Find<Event>(event).mark] { return Reach(mark); });
           }),
      CALL(EventCreate, 2000, [](CUevent* event, unsigned) { Create<Event>(event); }),
      CALL(EventDestroy, 4000, [](CUevent event) { Destroy<Event>(event); }),
      CALL(EventRecord, 2000,
           [](CUevent handle, CUstream stream) {
             auto& event = Find<Event>(handle);
             event.mark = Uncaptured(stream).End();
             event.was_queried = false;
           }),
      CALL(EventQuery, 2000,
           [](CUevent handle) {
             auto& event = Find<Event>(handle);
             if (IsOffBus(current->card)) return state.sticky = CUDA_ERROR_UNKNOWN;
             return event.mark.queue == nullptr || std::exchange(event.was_queried, true)
                        ? Reach(event.mark)
                        : CUDA_ERROR_NOT_READY;
           }),
  };
}

std::vector<Call> KernelCalls() {
  return {
      CALL(ModuleLoadData, 2000,
           [](CUmodule* module, const void* image) {
             if (std::memcmp(image, "\x50\xED\x55\xBA", 4) != 0)
               Refuse(CUDA_ERROR_INVALID_IMAGE, "the image is no fat binary");
             Create<Module>(module);
           }),
      CALL(ModuleUnload, 2000, [](CUmodule module) { Destroy<Module>(module); }),
      CALL(ModuleGetFunction, 2000,
           [](CUfunction* function, CUmodule module, const char* name) {
             RequireNoCapture();
             Find<Module>(module);
             *function = reinterpret_cast<CUfunction>(FindKernel(name));
             return *function != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
           }),
      CALL(LaunchKernel, 4000,
           [](CUfunction function, unsigned x, unsigned y, unsigned z, unsigned width,
              unsigned height, unsigned depth, unsigned, CUstream stream, void** parameters,
              void**) {
             return LaunchKernel(function, x * y * z, width * height * depth, stream, parameters);
           }),
      CALL(StreamBeginCapture, 10010,
           [](CUstream stream, CUstreamCaptureMode mode) {
             Uncaptured(stream).capture.emplace(
                 Stream::Capture{.is_global = mode == CU_STREAM_CAPTURE_MODE_GLOBAL});
           }),
      CALL(StreamEndCapture, 10000,
           [](CUstream stream, CUgraph* graph) { return EndCapture(stream, graph); }),
      CALL(GraphInstantiateWithFlags, 11040,
           [](CUgraphExec* executable, CUgraph graph, cuuint64_t) {
             Create<Executable>(executable).steps = Find<Graph>(graph).steps;
           }),
      CALL(GraphDestroy, 10000, [](CUgraph graph) { Destroy<Graph>(graph); }),
      CALL(GraphExecDestroy, 10000,
           [](CUgraphExec executable) { Destroy<Executable>(executable); }),
      CALL(GraphLaunch, 10000,
           [](CUgraphExec executable, CUstream stream) {
             Record("submissions");
             for (const Step& step : Find<Executable>(executable).steps) Enqueue(stream, step);
           }),
  };
}

}  // namespace

std::vector<Call> ContextCalls() {
  std::vector<Call> all;
  for (const auto& calls : {MemoryCalls(), StreamCalls(), KernelCalls()})
    all.insert(all.end(), calls.begin(), calls.end());
  return all;
}

}  // namespace berth::doubles::cuda
