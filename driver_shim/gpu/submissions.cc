#include "driver_shim/gpu/submissions.h"

#include "base/status.h"

namespace berth::gpu {
namespace {

struct Pieces final : Recording {
  absl::Status Submit() override {
    ended = 0;
    for (const std::unique_ptr<Recording>& piece : all) {
      const absl::Status status = piece->Submit();
      // The earlier ones are on their way, and no completion will follow.
      if (!status.ok()) return piece == all[0] ? status : Lost(status.message());
    }
    return absl::OkStatus();
  }

  // A piece may fail while the later ones still run, and touch memory.
  absl::StatusOr<bool> Await(std::chrono::milliseconds patience) override {
    for (; ended < all.size(); ++ended) {
      const absl::StatusOr<bool> has_ended = all[ended]->Await(patience);
      if (has_ended.ok() && !*has_ended) return false;
      failure.Update(has_ended.status());
    }
    BERTH_RETURN_IF_ERROR(failure);
    return true;
  }

  std::vector<std::unique_ptr<Recording>> all;
  size_t ended = 0;
  absl::Status failure;  // It ends the device, so it is never cleared.
};

}  // namespace

std::vector<Work> CutWork(Work work, double most_operations) {
  std::vector<Work> pieces = {{.uploads = std::move(work.uploads)}};
  double operations = 0;
  for (Dispatch& dispatch : work.dispatches) {
    if (operations > 0 && operations + dispatch.operations > most_operations) {
      pieces.emplace_back();
      operations = 0;
    }
    operations += dispatch.operations;
    pieces.back().dispatches.push_back(std::move(dispatch));
  }
  pieces.back().downloads = std::move(work.downloads);
  return pieces;
}

absl::StatusOr<std::unique_ptr<Recording>> RecordPieces(Device& device,
                                                        std::span<const Work> pieces) {
  auto recording = std::make_unique<Pieces>();
  for (const Work& piece : pieces) {
    BERTH_ASSIGN_OR_RETURN(recording->all.emplace_back(), device.Record(piece));
  }
  return recording;
}

}  // namespace berth::gpu
