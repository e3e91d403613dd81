// The GPU drivers' side of the ABI's opaque objects.

#ifndef BERTH_DRIVER_SHIM_GPU_OBJECTS_H_
#define BERTH_DRIVER_SHIM_GPU_OBJECTS_H_

#include "base/bytes.h"
#include "driver_shim/gpu/device.h"

namespace berth::gpu {

class Chip;

struct Object {
  virtual ~Object() = default;
  // Before its device is closed, and after every object's recording has gone.
  virtual void DropBuffers() { buffer.reset(); }

  Chip* chip = nullptr;
  // Its device has been closed. Then it has neither of the next two.
  bool is_stale = false;
  std::unique_ptr<Buffer> buffer;
  std::unique_ptr<Recording> recording;
};

// What the host itself copies: to and from mapped memory, or else a staging buffer.
struct HostCopy {
  Bytes from;
  std::byte* to;
};

}  // namespace berth::gpu

struct berth_memory : berth::gpu::Object {
  uint64_t size = 0;
};

// Where memory is not unified, its buffer is the staging area.
struct berth_host_memory : berth::gpu::Object {
  berth::MutableBytes bytes;
};

struct berth_program : berth::gpu::Object {
  berth::ProgramImage image;
  uint64_t workspace_bytes = 0;  // With the kernels' scratch.
};

// One chip's part of a plan. Its buffer, if it has one, holds the dispatches' tables.
struct berth_plan : berth::gpu::Object {
  void DropBuffers() override {
    for (auto* own : {&buffer, &flags, &host_words}) own->reset();
  }

  std::vector<berth::gpu::HostCopy> uploads;
  std::vector<berth::gpu::HostCopy> downloads;
  uint32_t dispatch_count = 0;
  uint32_t submission_count = 0;
  std::vector<berth_plan*> parts;  // Only in the first part, which stands for all.

  // If it has collectives. See kernels/gpu/collectives.h.
  std::unique_ptr<berth::gpu::Buffer> flags;
  std::unique_ptr<berth::gpu::Buffer> host_words;
  uint32_t meeting_count = 0;
  uint64_t link_bytes = 0;  // What its peers read in a job.
};

#endif  // BERTH_DRIVER_SHIM_GPU_OBJECTS_H_
