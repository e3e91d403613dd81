// rms_norm, layer_norm and all_reduce_norm.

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

void ReduceRows(const Call& call) {
  const size_t width = call.command.dimension(BERTH_REDUCE_PART, 1);
  call.ForEachRow([&](size_t row) HWY_ATTR {
    const size_t first = row * width;
    const float* residual = call.Find(BERTH_REDUCE_RESIDUAL) + first;
    float* sum = call.Find<float>(BERTH_REDUCE_SUM) + first;
    for (size_t i = 0; i < width; i += kLanes) {
      Floats total = LoadUpTo(residual + i, width - i);
      for (const float* part : call.bindings.regions.parts) {
        total = hn::Add(total, LoadUpTo(part + first + i, width - i));
      }
      StoreUpTo(total, sum + i, width - i);
    }
    Normalize(sum, width, call.Find(BERTH_REDUCE_WEIGHT), call.Find(BERTH_REDUCE_BIAS),
              static_cast<float>(call.command.attributes[0]), call.command.attributes[1] != 0,
              call.Find<float>(BERTH_REDUCE_OUT) + first);
  });
}

}  // namespace berth::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace berth::cpu {

HWY_EXPORT(NormalizeRows);
HWY_EXPORT(ReduceRows);

void Norm(const Call& call) { HWY_DYNAMIC_DISPATCH(NormalizeRows)(call); }

void AllReduceNorm(const Call& call) { HWY_DYNAMIC_DISPATCH(ReduceRows)(call); }

}  // namespace berth::cpu
#endif  // HWY_ONCE
