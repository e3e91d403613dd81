#ifndef BERTH_KERNELS_REFERENCE_ROUNDED_H_
#define BERTH_KERNELS_REFERENCE_ROUNDED_H_

#include "absl/status/status.h"
#include "kernels/reference/interpreter.h"

namespace berth::reference {

// Interpreter::Run(), but a product first rounds its activations as a driver may: to the type of
// its weights, or to q8 if those are in blocks. The activations are as they were afterwards.
absl::Status RunRounded(Interpreter& interpreter, const Command& command, const Regions& regions);

}  // namespace berth::reference

#endif  // BERTH_KERNELS_REFERENCE_ROUNDED_H_
