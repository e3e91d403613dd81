// The Metal double's command queue, and the objects that it uses.

#ifndef BERTH_TESTS_DOUBLES_METAL_QUEUE_H_
#define BERTH_TESTS_DOUBLES_METAL_QUEUE_H_

#include <cstddef>
#include <memory>
#include <set>

#include "tests/doubles/kernels.h"
#include "tests/doubles/objective_c.h"

namespace berth::doubles::metal {

struct Buffer : objc::Object {
  std::shared_ptr<void> bytes;
  size_t size = 0;
};

// It retains its buffers. A change counts only once it is committed.
struct ResidencySet : objc::Object {
  ResidencySet();
  ~ResidencySet() override;

  std::set<Buffer*> staged;
  std::set<Buffer*> committed;
};

struct Pipeline : objc::Object {
  Kernel kernel = nullptr;
};

struct Fence : objc::Object {};

objc::Object* NewQueue();

}  // namespace berth::doubles::metal

#endif  // BERTH_TESTS_DOUBLES_METAL_QUEUE_H_
