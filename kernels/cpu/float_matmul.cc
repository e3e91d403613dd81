// matmul of many rows and f32 weights. It reads the rows where they lie, a block at a time, and
// gives the same bits as matmul.cc does.

#include <algorithm>
#include <array>

#include "kernels/cpu/general_ops.h"
#include "kernels/cpu/instruction_set.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/panel_product.h"

namespace berth::cpu {

bool SuitsFloatMatmul(const Call& call) {
  return KernelType(call.command) == BERTH_TYPE_F32 && call.rows >= 4 * kProductRows;
}

void FloatMatmul(const Call& call) {
  const berth_tensor& weight = call.command.tensor(BERTH_MATMUL_WEIGHT);
  const size_t outputs = weight.dimensions[0];
  const size_t depth = weight.dimensions[1];
  const size_t width = CurrentInstructionSet().panel_rows;
  const size_t panels = DivideRoundingUp(outputs, width);
  const size_t panel_bytes = width * PackedRowBytes(weight);
  const size_t block_rows = BlockRows(call.rows, depth * sizeof(float));
  const auto* x = call.Find<const std::byte>(BERTH_MATMUL_X);
  const auto* weights = call.Find<const std::byte>(BERTH_MATMUL_WEIGHT);
  const auto from = [&](size_t operand, size_t offset) {
    return call.command.has(operand) ? call.Find(operand) + offset : nullptr;
  };
  call.pool.Run(
      DivideRoundingUp(call.rows, block_rows) * panels, [&](size_t task, size_t /*thread*/) {
        const size_t first = task / panels * block_rows;
        const size_t rows = std::min(block_rows, call.rows - first);
        const size_t panel = task % panels;
        const size_t column = panel * width;
        std::array<const std::byte*, kMostBlockRows> sources;
        for (size_t row = 0; row < rows; ++row)
          sources[row] = x + (first + row) * depth * sizeof(float);
        Multiply({.sources = sources.data(),
                  .rows = rows,
                  .words = depth,
                  .panel = weights + panel * panel_bytes,
                  .ahead = {std::span(weights + (panel + 1) % panels * panel_bytes, panel_bytes)},
                  .end_column = std::min(width, outputs - column),
                  .out = call.Find<float>(BERTH_MATMUL_OUT) + first * outputs + column,
                  .residual = from(BERTH_MATMUL_RESIDUAL, first * outputs + column),
                  .bias = from(BERTH_MATMUL_BIAS, column),
                  .stride = outputs,
                  .activation = static_cast<uint32_t>(call.command.attributes[0])});
      });
}

}  // namespace berth::cpu
