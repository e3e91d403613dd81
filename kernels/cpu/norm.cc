// rms_norm and layer_norm.

#include "kernels/cpu/ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/norm.cc"
#include "hwy/foreach_target.h"
// The headers that are compiled for each instruction set come after that one.
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace berth::cpu::HWY_NAMESPACE {

void NormalizeRows(const Call& call) {
  const size_t width = call.command.dimension(BERTH_NORM_X, 1);
  call.ForEachRow([&](size_t row) HWY_ATTR {
    Normalize(call.Find(BERTH_NORM_X) + row * width, width, call.Find(BERTH_NORM_WEIGHT),
              call.Find(BERTH_NORM_BIAS), static_cast<float>(call.command.attributes[0]),
              /*centre=*/call.command.op == BERTH_OP_LAYER_NORM,
              call.Find<float>(BERTH_NORM_OUT) + row * width);
  });
}

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace berth::cpu {

HWY_EXPORT(NormalizeRows);

void Norm(const Call& call) { HWY_DYNAMIC_DISPATCH(NormalizeRows)(call); }

}  // namespace berth::cpu
#endif  // HWY_ONCE
