#include "kernels/case_results.h"

#include <algorithm>
#include <cmath>

#include "absl/log/check.h"
#include "base/status.h"
#include "kernels/encoding.h"
#include "kernels/random_case.h"
#include "kernels/reference/interpreter.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

bool IsClose(float actual, float expected, float tolerance) {
  if (!std::isfinite(expected))
    return std::isnan(expected) ? std::isnan(actual) : actual == expected;
  return std::abs(actual - expected) <= tolerance * (1 + std::abs(expected));
}

// NaNs of f16 may differ in their bits.
bool AreEqual(uint32_t type, Bytes actual, Bytes expected) {
  if (type != BERTH_TYPE_F16) return std::ranges::equal(actual, expected);
  float left = 0;
  float right = 0;
  DecodeRow(type, actual.data(), {&left, 1});
  DecodeRow(type, expected.data(), {&right, 1});
  return IsClose(left, right, 0);
}

}  // namespace

std::vector<float> ReferenceResults(OpCase op_case) {
  reference::Interpreter interpreter(
      [&](uint64_t id, uint64_t offset, MutableBytes out) {
        std::ranges::copy(op_case.parameter(id).subspan(offset, out.size()), out.begin());
        return absl::OkStatus();
      },
      kCasePageCount);
  for (const Command& command : op_case.commands())
    CHECK_OK(interpreter.Run(command, op_case.RegionsFor(command)));
  return std::move(op_case.workspace());
}

absl::Status CompareResults(std::span<const Command> commands, std::span<const float> actual,
                            std::span<const float> expected, float tolerance) {
  std::vector<bool> is_judged(expected.size());
  for (const Command& command : commands) {
    if (tolerance > 0 && HasQuantizedKv(command.op, KernelType(command)))
      tolerance = std::max(tolerance, kQuantizedKvTolerance);
    for (size_t i = 0; i < command.operands.size(); ++i) {
      if ((ResultMask(command.op) >> i & 1) == 0) continue;
      const berth_operand& result = command.operands[i];
      const size_t width = FindElementType(result.tensor.type)->block_bytes;
      for (size_t index = 0, count = ElementCount(result.tensor); index < count; ++index) {
        const size_t at = result.location + index * width;
        const size_t word = at / sizeof(float);
        is_judged[word] = is_judged[(at + width - 1) / sizeof(float)] = true;
        if (result.tensor.type == BERTH_TYPE_F32) {
          if (IsClose(actual[word], expected[word], tolerance)) continue;
          return Invalid("element ", index, " is ", actual[word], ", not ", expected[word],
                         ", in: ", Disassemble(command));
        }
        if (!AreEqual(result.tensor.type, std::as_bytes(actual).subspan(at, width),
                      std::as_bytes(expected).subspan(at, width)))
          return Invalid("element ", index, " is wrong, in: ", Disassemble(command));
      }
    }
  }
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!is_judged[i] && !IsClose(actual[i], expected[i], 0))
      return Invalid("workspace+", i * sizeof(float), " is no result, and was written");
  }
  return absl::OkStatus();
}

}  // namespace berth
