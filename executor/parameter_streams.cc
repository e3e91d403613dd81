#include "executor/parameter_streams.h"

#include <algorithm>
#include <future>
#include <numeric>

#include "base/byte_size.h"
#include "base/host.h"
#include "base/status.h"
#include "calbin/conversions.h"
#include "calbin/expert_pools.h"
#include "driver_shim/abi.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

// Small enough to stay in a core's cache from the read to the driver's copy, and large enough that
// a worker's round trips cost little.
constexpr uint64_t kPieceBytes = kMiB;
constexpr uint64_t kBytesForAThread = 16 * kMiB;
constexpr int kMostThreads = 8;

}  // namespace

absl::Status CheckNotCancelled(const std::stop_token& cancellation) {
  return cancellation.stop_requested() ? absl::CancelledError("the load was cancelled")
                                       : absl::OkStatus();
}

absl::Status RunOnCores(size_t count, uint64_t bytes,
                        absl::FunctionRef<absl::Status(size_t)> task) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    absl::Status status;
    for (size_t i = 0; status.ok() && (i = next++) < count;) status = task(i);
    if (!status.ok()) next = count;
    return status;
  };
  const uint64_t threads =
      std::min<uint64_t>(bytes / kBytesForAThread, std::min(UsableCores(), kMostThreads));
  std::vector<std::future<absl::Status>> others;
  while (others.size() + 1 < threads) others.push_back(std::async(std::launch::async, work));
  absl::Status status = work();
  for (std::future<absl::Status>& other : others) status.Update(other.get());
  return status;
}

absl::Status StreamRows(const Calbin& calbin, std::span<const uint32_t> sections,
                        const berth_tensor& tensor, const std::stop_token& cancellation,
                        absl::FunctionRef<absl::Status(const berth_tensor_rows&)> consume) {
  auto rows = Sized<berth_tensor_rows>({.tensor = tensor});
  const uint64_t row_bytes = RowBytes(rows.tensor);
  const uint64_t piece_bytes = std::max<uint64_t>(kPieceBytes / row_bytes, 1) * row_bytes;
  for (const uint32_t section : sections) {
    BERTH_RETURN_IF_ERROR(calbin.StreamSection(section, piece_bytes, [&](Bytes piece) {
      BERTH_RETURN_IF_ERROR(CheckNotCancelled(cancellation));
      rows.first_row += rows.row_count;
      rows.row_count = piece.size() / row_bytes;
      rows.data = piece.data();
      return consume(rows);
    }));
  }
  return absl::OkStatus();
}

absl::Status StreamParameters(
    const Calbin& calbin, const manifest::Chip& chip, const std::stop_token& cancellation,
    std::atomic<uint64_t>* copied_bytes,
    absl::FunctionRef<absl::Status(int id, const berth_tensor_rows&)> consume) {
  const auto tensor_of = [&](int id) { return FromManifest(chip.parameters(id).tensor()); };
  // The largest come first, so that the threads end together.
  std::vector<int> ids(chip.parameters_size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::stable_sort(ids, std::greater(), [&](int id) { return TensorBytes(tensor_of(id)); });
  return RunOnCores(ids.size(), chip.reservations().parameter_bytes(), [&](size_t i) {
    const int id = ids[i];
    const std::vector<uint32_t> sections = SectionsOf(chip.parameters(id));
    if (sections[0] == kNoSection) return absl::OkStatus();
    absl::Status status =
        StreamRows(calbin, sections, tensor_of(id), cancellation,
                   [&](const berth_tensor_rows& rows) { return consume(id, rows); });
    if (copied_bytes != nullptr) *copied_bytes += TensorBytes(tensor_of(id));
    return status;
  });
}

}  // namespace berth
