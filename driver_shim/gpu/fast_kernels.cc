#include "driver_shim/gpu/fast_kernels.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/gpu/layout.h"
#include "kernels/tensor.h"

namespace berth::gpu {
namespace {

constexpr std::string_view kPrefix = "Fast";

struct Shape {
  std::string_view kernel;
  uint32_t rows;
  uint32_t width;
  uint32_t depth;
};

// Between them, they run every loop of each kernel.
constexpr auto kShapes = std::to_array<Shape>(
    {{"Matvec", 1, 8, 2304}, {"Matvec", 3, 8, 256}, {"Tile", kTileRows, 2 * kTileRows, 160}});

absl::Status RunNow(Device& device, const Work& work) {
  BERTH_RETURN_IF_ERROR(device.Compile(work));
  BERTH_ASSIGN_OR_RETURN(const std::unique_ptr<Recording> recording, device.Record(work));
  BERTH_RETURN_IF_ERROR(recording->Submit());
  BERTH_ASSIGN_OR_RETURN(const bool has_ended, recording->Await(std::chrono::minutes(1)));
  return has_ended ? absl::OkStatus() : Lost("a kernel does not end");
}

// Any bytes are weights, once the factors among them are finite.
void DrawWeights(const berth_tensor& tensor, std::mt19937& random, std::byte* to) {
  const uint32_t blocks = Blocks(tensor.type, RowLength(tensor));
  const uint32_t panel_bytes = kPanelRows * PackedRowBytes(tensor.type, blocks);
  const std::span halves = MutableViewAs<uint16_t>({to, PackedBytes(tensor)});
  for (uint32_t i = 0; i < halves.size(); ++i) {
    const bool is_factor = 2 * i % panel_bytes / (16 * kPanelRows) * 16 + 2 * i % 16 >=
                           FactorPlane(tensor.type, blocks);
    halves[i] = is_factor ? 0x2000 | (random() & 0x8FFF) : random();
  }
}

// Whether the fast entry gives what the portable one does, for one random matmul.
absl::StatusOr<bool> Agree(Device& device, const Tuning& tuning, const Shape& shape, size_t fast,
                           size_t portable) {
  uint64_t end = 0;
  const auto place = [&](uint32_t type, uint32_t height, uint32_t length) {
    const berth_tensor tensor = MakeTensor(type, {height, length});
    const uint64_t bytes = std::max(TensorBytes(tensor), PackedBytes(tensor));
    return berth_operand{.space = BERTH_SPACE_WORKSPACE,
                         .location = std::exchange(end, end + RoundUp(bytes, kAlignment)),
                         .tensor = tensor};
  };
  const berth_operand x = place(BERTH_TYPE_F32, shape.rows, shape.depth);
  const berth_operand weights = place(kEntries[fast].type, shape.width, shape.depth);
  const berth_operand out = place(BERTH_TYPE_F32, shape.rows, shape.width);
  const Command command = {BERTH_OP_MATMUL, {{}, x, weights, {}, {}, out}, {BERTH_ACTIVATION_NONE}};
  BERTH_ASSIGN_OR_RETURN(const uint64_t scratch, MeasureScratch(command, tuning));
  BERTH_ASSIGN_OR_RETURN(const auto memory, device.AllocateOnHost(end + scratch));
  const auto floats = [&](const berth_operand& operand) {
    return MutableViewAs<float>({memory->mapped + operand.location, TensorBytes(operand.tensor)});
  };
  std::mt19937 random(fast);
  std::ranges::generate(floats(x),
                        [&] { return std::uniform_real_distribution(-1.0F, 1.0F)(random); });
  DrawWeights(weights.tensor, random, memory->mapped + weights.location);

  Work work;
  const auto address_of = [&](const berth_operand& one) { return memory->address + one.location; };
  BERTH_RETURN_IF_ERROR(
      AppendDispatches(command, {address_of, memory->address + end}, tuning, work.dispatches));
  BERTH_RETURN_IF_ERROR(RunNow(device, work));
  const std::vector expected(floats(out).begin(), floats(out).end());
  std::ranges::fill(floats(out), NAN);
  const auto dispatch = std::ranges::find(work.dispatches, portable, &Dispatch::entry);
  if (dispatch == work.dispatches.end()) return absl::InternalError("the check misses its kernel");
  dispatch->entry = fast;
  const absl::Status status = RunNow(device, work);
  if (ToAbi(status) == BERTH_DEVICE_LOST) return status;
  return status.ok() && std::ranges::equal(floats(out), expected);
}

}  // namespace

absl::StatusOr<ProvenKernels> ProvenKernels::Check(Device& device, const Tuning& tuning) {
  ProvenKernels proven;
  for (size_t fast = 0; fast < kEntries.size(); ++fast) {
    const Entry& entry = kEntries[fast];
    if (!entry.kernel.starts_with(kPrefix)) continue;
    const size_t portable = FindEntry(entry.kernel.substr(kPrefix.size()), entry.type);
    bool agrees = true;
    for (const Shape& shape : kShapes) {
      if (!agrees || shape.kernel != kEntries[portable].kernel) continue;
      BERTH_ASSIGN_OR_RETURN(agrees, Annotate(Agree(device, tuning, shape, fast, portable),
                                              absl::StrCat("checking ", entry.name)));
    }
    if (agrees) {
      proven.fast_[portable] = fast;
    } else {
      proven.failed_.push_back(
          absl::StrCat(entry.kernel, " for ", FindElementType(entry.type)->name));
    }
  }
  return proven;
}

void ProvenKernels::Substitute(std::span<Dispatch> dispatches) const {
  for (Dispatch& dispatch : dispatches) {
    if (const auto found = fast_.find(dispatch.entry); found != fast_.end())
      dispatch.entry = found->second;
  }
}

std::string ProvenKernels::Note() const {
  if (failed_.empty()) return "";
  return absl::StrCat(failed_.size(), " of ", failed_.size() + fast_.size(),
                      " fast kernels failed their check, such as ", failed_[0],
                      ". The portable ones run instead, with the same results.");
}

}  // namespace berth::gpu
