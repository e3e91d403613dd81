#ifndef BERTH_BASE_DESCRIPTOR_H_
#define BERTH_BASE_DESCRIPTOR_H_

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <tuple>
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

// A descriptor that poll() finds readable once this has been rung.
class Bell {
 public:
  int descriptor() const { return reading_.get(); }
  // A signal handler may call it.
  void Ring() const { std::ignore = write(writing_.get(), "", 1); }
  // Takes back one ring, which must have come.
  void Answer() const {
    char ring = 0;
    std::ignore = read(reading_.get(), &ring, 1);
  }

 private:
  static std::array<int, 2> NewPipe() {
    std::array ends = {-1, -1};
    std::ignore = pipe(ends.data());
    for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
    return ends;
  }

  std::array<int, 2> ends_ = NewPipe();
  Descriptor reading_{ends_[0]};
  Descriptor writing_{ends_[1]};
};

}  // namespace berth

#endif  // BERTH_BASE_DESCRIPTOR_H_
