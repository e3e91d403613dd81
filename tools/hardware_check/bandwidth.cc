// berth-bandwidth SPEC SIZE: prints the bytes that a driver's first chip reads and writes in a
// second, when it copies SIZE of its own memory. Its status is 3 if the driver is unavailable.

#include <algorithm>
#include <chrono>
#include <future>
#include <iostream>

#include "base/byte_size.h"
#include "base/status.h"
#include "driver_shim/open_driver.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

constexpr uint32_t kRowLength = 8192;
constexpr int kCopiesInAJob = 4;
constexpr int kJobs = 5;

struct Ending final : CompletionListener {
  void OnCompletion(Completion completion) override { status.set_value(completion.status); }
  std::promise<absl::Status> status;
};

// Joins two halves of the workspace's first half into its second.
ProgramImage Copies(uint32_t rows) {
  const berth_tensor half = MakeTensor(BERTH_TYPE_F32, {rows, kRowLength});
  const auto at = [&](uint64_t quarter, const berth_tensor& tensor) {
    return berth_operand{
        .space = BERTH_SPACE_WORKSPACE, .location = quarter * TensorBytes(half), .tensor = tensor};
  };
  const Command copy = {
      BERTH_OP_CONCAT,
      {{}, at(0, half), at(1, half), at(2, MakeTensor(BERTH_TYPE_F32, {rows, 2 * kRowLength}))}};
  return {.name = "copies",
          .commands = std::vector(kCopiesInAJob, copy),
          .regions = {.workspace = 4 * TensorBytes(half)}};
}

absl::StatusOr<double> Measure(std::string_view spec, std::string_view size) {
  BERTH_ASSIGN_OR_RETURN(uint64_t bytes, ParseBytes(size));
  BERTH_ASSIGN_OR_RETURN(const auto driver, OpenDriver(spec));
  const berth_chip_info& chip = driver->inventory().chips.at(0);
  bytes = std::min(bytes, chip.memory_bytes / 2);
  if (chip.max_allocation_bytes > 0) bytes = std::min(bytes, chip.max_allocation_bytes / 2);
  const ProgramImage image = Copies(std::max<uint64_t>(bytes / (16 * kRowLength), 1));
  BERTH_ASSIGN_OR_RETURN(const berth_program_size needed, driver->MeasureProgram(0, image));
  BERTH_ASSIGN_OR_RETURN(const auto memory, driver->Allocate(0, needed.workspace_bytes));
  BERTH_ASSIGN_OR_RETURN(const auto program, driver->LoadProgram(0, image));
  const PlanPart part = {.program = program.get(),
                         .workspace = {memory.get(), 0, needed.workspace_bytes}};
  BERTH_ASSIGN_OR_RETURN(const auto plan, driver->CreatePlan({&part, 1}));

  auto best = std::chrono::duration<double>::max();
  for (int job = 0; job < kJobs; ++job) {
    Ending ending;
    std::future<absl::Status> ended = ending.status.get_future();
    const auto start = std::chrono::steady_clock::now();
    BERTH_RETURN_IF_ERROR(driver->Submit(plan.get(), ending));
    const absl::Status status = ended.get();
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
    driver->Forget(ending);
    BERTH_RETURN_IF_ERROR(status);
  }
  return static_cast<double>(kCopiesInAJob * image.regions.workspace) / best.count();
}

}  // namespace
}  // namespace berth

// NOLINTNEXTLINE(bugprone-exception-escape): only a lack of memory throws.
int main(int argc, char** argv) {
  const absl::StatusOr<double> rate = argc == 3
                                          ? berth::Measure(argv[1], argv[2])
                                          : berth::Invalid("usage: berth-bandwidth SPEC SIZE");
  if (rate.ok()) {
    std::cout << *rate << "\n";
    return 0;
  }
  std::cerr << rate.status().message() << "\n";
  return absl::IsUnavailable(rate.status()) ? 3 : 1;
}
