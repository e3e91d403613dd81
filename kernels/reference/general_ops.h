// The reference kernels that work on whole arrays. docs/ops.md says what each computes.

#ifndef BERTH_KERNELS_REFERENCE_GENERAL_OPS_H_
#define BERTH_KERNELS_REFERENCE_GENERAL_OPS_H_

#include <array>
#include <cstddef>

#include "kernels/command.h"

namespace berth::reference {

// A command that has passed CheckCommand(), and where its operands are.
struct Arrays {
  // Null if the operand is absent.
  template <typename T = float>
  T* Of(size_t operand) const {
    return reinterpret_cast<T*>(data[operand]);
  }

  const Command& command;
  std::array<std::byte*, BERTH_MAX_OPERANDS> data{};
};

void Elementwise(const Arrays& arrays);
void Copy(const Arrays& arrays);
void Cast(const Arrays& arrays);
void Take(const Arrays& arrays);
void Reduce(const Arrays& arrays);
void Softmax(const Arrays& arrays);
void TopK(const Arrays& arrays);
void Resize(const Arrays& arrays);
void BatchMatmul(const Arrays& arrays);
void Convolution(const Arrays& arrays);
void WindowPool(const Arrays& arrays);
void DenseAttention(const Arrays& arrays);

}  // namespace berth::reference

#endif  // BERTH_KERNELS_REFERENCE_GENERAL_OPS_H_
