#ifndef BERTH_KERNELS_CPU_FUNCTION_H_
#define BERTH_KERNELS_CPU_FUNCTION_H_

#include <cstddef>

#include "kernels/command.h"
#include "kernels/cpu/vector_loops.h"
#include "kernels/reference/functions.h"

namespace berth::cpu {

// The function of an `elementwise` or a `convolution`, for runs of f32 or of bits. One that
// has no vector code is computed as the reference kernels do.
class RealFunction {
 public:
  explicit RealFunction(const Command& command)
      : scalar_{static_cast<uint32_t>(command.attributes[BERTH_FUNCTION]),
                static_cast<float>(command.attributes[BERTH_ALPHA]),
                static_cast<float>(command.attributes[BERTH_BETA])},
        loop_(VectorLoops::Current().maps[scalar_.id]) {}

  const reference::Function& scalar() const { return scalar_; }

  // Whether it only keeps its operand within bounds, which begin as infinities and are set.
  bool IsClamp(float& least, float& most) const {
    if (scalar_.id == BERTH_FUNCTION_RELU) {
      least = 0;
    } else if (scalar_.id == BERTH_FUNCTION_CLIP) {
      least = scalar_.alpha;
      most = scalar_.beta;
    } else {
      return scalar_.id == BERTH_FUNCTION_IDENTITY;
    }
    return true;
  }

  // `b` is null for a function of one operand. `out` may be `a`.
  void Apply(const float* a, const float* b, size_t count, float* out) const {
    if (loop_ != nullptr) return loop_(a, b, scalar_.alpha, scalar_.beta, count, out);
    if (scalar_.id == BERTH_FUNCTION_IDENTITY && a == out) return;
    for (size_t i = 0; i < count; ++i)
      out[i] = static_cast<float>(scalar_.OnReals(a[i], b != nullptr ? b[i] : 0));
  }

 private:
  reference::Function scalar_;
  MapLoop loop_;
};

}  // namespace berth::cpu

#endif  // BERTH_KERNELS_CPU_FUNCTION_H_
