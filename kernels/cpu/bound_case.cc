#include "kernels/cpu/bound_case.h"

#include <algorithm>

#include "absl/log/check.h"
#include "kernels/cpu/layout.h"
#include "kernels/tensor.h"

namespace berth::cpu {

BoundCase::BoundCase(OpCase op_case, size_t kv_page_count, size_t threads)
    : case_(std::move(op_case)), pool_(threads) {
  constexpr std::byte kNan{0xFF};
  for (const berth_tensor& tensor : case_.parameter_tensors()) {
    std::byte* packed = Allocate(PackedBytes(tensor), std::byte{0});
    PackRows(tensor, 0, RowCount(tensor), case_.parameter(parameters_.size()).data(), packed);
    parameters_.push_back(packed);
  }
  uint64_t scratch_bytes = 0;
  for (const Command& command : case_.commands()) {
    CHECK_OK(CheckCommand(command, case_.region_sizes()));
    scratch_bytes = std::max(scratch_bytes, ScratchBytes(command, threads));
    for (const berth_operand& operand : command.operands) {
      if (IsKv(operand) && kv_ == nullptr) {
        const auto page_bytes = operand.space == BERTH_SPACE_KV ? KvPageBytes : StatePageBytes;
        kv_ = Allocate(page_bytes(operand.tensor) * kv_page_count, kNan);
      }
    }
  }
  bindings_ = {.parameters = parameters_,
               .kv = {&kv_, 1},
               .kv_page_counts = kv_page_count,
               .scratch = Allocate(scratch_bytes, kNan)};
}

void BoundCase::Run(const Command& command) {
  bindings_.regions = case_.RegionsFor(command);
  Execute(command, bindings_, pool_);
}

void BoundCase::RunAll() {
  for (const Command& command : case_.commands()) Run(command);
}

std::byte* BoundCase::Allocate(uint64_t size, std::byte fill) {
  const Mapping& mapping = memory_.emplace_back(Mapping::Private(size).value());
  std::ranges::fill(mapping.bytes(), fill);
  return mapping.bytes().data();
}

}  // namespace berth::cpu
