#ifndef BERTH_BASE_DESCRIPTOR_H_
#define BERTH_BASE_DESCRIPTOR_H_

#include <unistd.h>

#include <utility>

namespace berth {

// Owns a file descriptor, which is negative if it could not be had.
class Descriptor {
 public:
  explicit Descriptor(int descriptor) : descriptor_(descriptor) {}
  Descriptor(Descriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~Descriptor() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

}  // namespace berth

#endif  // BERTH_BASE_DESCRIPTOR_H_
