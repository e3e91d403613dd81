// Reading a calbin's parameters in pieces, with their hashes checked. `cancellation` ends a call
// with kCancelled, between two pieces.

#ifndef BERTH_EXECUTOR_PARAMETER_STREAMS_H_
#define BERTH_EXECUTOR_PARAMETER_STREAMS_H_

#include <atomic>
#include <cstdint>
#include <span>
#include <stop_token>

#include "abi/berth_driver.h"
#include "absl/functional/function_ref.h"
#include "calbin/calbin.h"

namespace berth {

absl::Status CheckNotCancelled(const std::stop_token& cancellation);

// Calls `task` with each index below `count`, until one fails. It takes several threads if the
// tasks have enough `bytes` to read between them.
absl::Status RunOnCores(size_t count, uint64_t bytes, absl::FunctionRef<absl::Status(size_t)> task);

// Passes on the rows of a tensor that are in `sections`, one after the other.
absl::Status StreamRows(const Calbin& calbin, std::span<const uint32_t> sections,
                        const berth_tensor& tensor, const std::stop_token& cancellation,
                        absl::FunctionRef<absl::Status(const berth_tensor_rows&)> consume);

// StreamRows() for each of a chip's parameters that has sections, several at once. `copied_bytes`
// may be null, and rises by each parameter's size.
absl::Status StreamParameters(
    const Calbin& calbin, const manifest::Chip& chip, const std::stop_token& cancellation,
    std::atomic<uint64_t>* copied_bytes,
    absl::FunctionRef<absl::Status(int id, const berth_tensor_rows&)> consume);

}  // namespace berth

#endif  // BERTH_EXECUTOR_PARAMETER_STREAMS_H_
