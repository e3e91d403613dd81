#include "kernels/reference/rounded.h"

#include <algorithm>
#include <vector>

#include "kernels/encoding.h"
#include "kernels/tensor.h"

namespace berth::reference {

absl::Status RunRounded(Interpreter& interpreter, const Command& command, const Regions& regions) {
  if (command.op != BERTH_OP_MATMUL && command.op != BERTH_OP_GATED_MATMUL &&
      command.op != BERTH_OP_GROUPED_MATMUL && !IsExpertOp(command.op))
    return interpreter.Run(command, regions);
  const berth_operand& operand = command.operands[BERTH_MATMUL_X];
  const std::span x(regions.Find<float>(operand), ElementCount(operand.tensor));
  // A later command may read them too.
  const std::vector<float> exact(x.begin(), x.end());
  const uint32_t length = RowLength(operand.tensor);
  const uint32_t type = FindElementType(KernelType(command))->block_length > 1
                            ? uint32_t{BERTH_TYPE_Q8_0}
                            : KernelType(command);
  std::vector<std::byte> stored(RowBytes(MakeTensor(type, {length})));
  for (size_t row = 0;
       row < regions.LiveRows(command) * RowCount(operand.tensor) / operand.tensor.dimensions[0];
       ++row) {
    EncodeRow(type, x.subspan(row * length, length), stored.data());
    DecodeRow(type, stored.data(), x.subspan(row * length, length));
  }
  const absl::Status status = interpreter.Run(command, regions);
  std::ranges::copy(exact, x.begin());
  return status;
}

}  // namespace berth::reference
