#include "diagnosis/test_job.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/status.h"
#include "executor/watchdog.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;

uint64_t Stride(uint64_t block_bytes) { return RoundUp(block_bytes, uint64_t{4096}); }

absl::Status WriteParameter(Driver& driver, const berth_span& to,
                            const TestJob::Parameter& parameter) {
  const uint64_t row_bytes = RowBytes(parameter.tensor);
  const uint64_t piece_rows = std::max<uint64_t>(kMiB / row_bytes, 1);
  const std::vector<std::byte> zeros(parameter.bytes.empty() ? piece_rows * row_bytes : 0);
  for (uint64_t row = 0; row < RowCount(parameter.tensor); row += piece_rows) {
    BERTH_RETURN_IF_ERROR(driver.WriteTensor(
        to, Sized<berth_tensor_rows>(
                {.tensor = parameter.tensor,
                 .first_row = row,
                 .row_count = std::min(piece_rows, RowCount(parameter.tensor) - row),
                 .data = zeros.empty() ? &parameter.bytes[row * row_bytes] : zeros.data()})));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DriverObject<berth_memory>> AllocateOn(const Chip& chip, uint64_t size) {
  auto memory = chip.driver->Allocate(chip.index, size);
  if (!absl::IsResourceExhausted(memory.status())) return memory;
  return chip.driver->Allocate(chip.index, size);
}

TestJob::TestJob(std::span<const Chip> chips, uint64_t block_bytes, Mapping host)
    : chips_(chips.begin(), chips.end()), block_bytes_(block_bytes), host_(std::move(host)) {}

TestJob::~TestJob() { chips_[0].driver->Forget(*this); }

absl::StatusOr<std::shared_ptr<TestJob>> TestJob::Create(std::span<const Chip> chips,
                                                         const Program& program, uint64_t room) {
  BERTH_ASSIGN_OR_RETURN(Mapping host,
                         Mapping::Shareable(2 * chips.size() * Stride(program.block_bytes)));
  std::shared_ptr<TestJob> job(new TestJob(chips, program.block_bytes, std::move(host)));
  std::vector<PlanPart> parts;
  for (size_t i = 0; i < chips.size(); ++i) {
    BERTH_ASSIGN_OR_RETURN(parts.emplace_back(), job->Bind(i, program, room));
  }
  BERTH_ASSIGN_OR_RETURN(job->plan_, chips[0].driver->CreatePlan(parts));
  return job;
}

MutableBytes TestJob::Block(size_t index) const {
  return host_.bytes().subspan(index * Stride(block_bytes_), block_bytes_);
}

absl::StatusOr<berth_span> TestJob::Allocate(const Chip& chip, uint64_t size, uint64_t& room) {
  const uint64_t taken = RoundUp(size, chip.info().alignment);
  if (taken > room) return absl::ResourceExhaustedError("the chip has too little free memory");
  room -= taken;
  BERTH_ASSIGN_OR_RETURN(memory_.emplace_back(), AllocateOn(chip, size));
  return berth_span{memory_.back().get(), 0, size};
}

absl::StatusOr<PlanPart> TestJob::Bind(size_t index, const Program& program, uint64_t room) {
  const Chip& chip = chips_[index];
  Driver& driver = *chip.driver;
  // Only the output region can be both written and read, and then downloaded.
  ProgramImage image = {"diagnosis", program.commands, {}, {.output = block_bytes_}};
  PlanPart part = {.kv_page_count = program.kv_pages};
  for (Command& command : image.commands) {
    for (berth_operand& operand : command.operands) {
      if (operand.space == BERTH_SPACE_WORKSPACE) operand.space = BERTH_SPACE_OUTPUT;
      if (!IsKv(operand) || !part.kv.empty()) continue;
      BERTH_ASSIGN_OR_RETURN(const uint64_t page,
                             driver.MeasureTensor(chip.index, operand.space, operand.tensor));
      BERTH_ASSIGN_OR_RETURN(part.kv.emplace_back(), Allocate(chip, page * program.kv_pages, room));
    }
  }
  for (const auto& [id, parameter] : program.parameters) {
    BERTH_ASSIGN_OR_RETURN(
        const uint64_t bytes,
        driver.MeasureTensor(chip.index, BERTH_SPACE_PARAMETER, parameter.tensor));
    BERTH_ASSIGN_OR_RETURN(const berth_span span, Allocate(chip, bytes, room));
    BERTH_RETURN_IF_ERROR(WriteParameter(driver, span, parameter));
    // An id that no command uses gets a span too, in case the driver looks at all of them.
    part.parameters.resize(id + 1, span);
  }
  const absl::StatusOr<berth_program_size> size = driver.MeasureProgram(chip.index, image);
  if (image.commands.empty() && absl::IsInvalidArgument(size.status()))
    return Unimplemented("the driver takes no job without a command");
  BERTH_RETURN_IF_ERROR(size.status());
  BERTH_ASSIGN_OR_RETURN(part.workspace, Allocate(chip, size->workspace_bytes, room));
  BERTH_ASSIGN_OR_RETURN(part.output, Allocate(chip, block_bytes_, room));
  BERTH_ASSIGN_OR_RETURN(programs_.emplace_back(), driver.LoadProgram(chip.index, image));
  BERTH_ASSIGN_OR_RETURN(registrations_.emplace_back(), driver.Register(chip.index, host_));
  part.program = programs_.back().get();
  berth_host_memory* host = registrations_.back().get();
  part.uploads = {{host, 2 * index * Stride(block_bytes_), part.output}};
  part.downloads = {{host, (2 * index + 1) * Stride(block_bytes_), part.output}};
  return part;
}

absl::Status TestJob::Submit() {
  constexpr int kTries = 20;
  {
    const MutexLock lock(mutex_);
    completion_.reset();
  }
  for (int tries = 1;; ++tries) {
    absl::Status status = chips_[0].driver->Submit(plan_.get(), *this);
    if (!absl::IsUnavailable(status) || tries == kTries) return status;
    std::this_thread::sleep_for(std::chrono::milliseconds(tries));
  }
}

absl::StatusOr<Completion> TestJob::Run(const Bench& bench) {
  BERTH_RETURN_IF_ERROR(bench.CheckWanted());
  const Time start = Clock::now();
  BERTH_RETURN_IF_ERROR(Submit());
  std::vector<Watchdog> watchdogs(chips_.size());
  absl::Status trouble;
  while (trouble.ok()) {
    {
      const Time look = Clock::now() + Duration(bench.watchdog) / Watchdog::kLooksPerTimeout;
      const MutexLock lock(mutex_);
      while (!completion_ && completed_.WaitUntil(mutex_, look)) {
      }
      if (completion_) {
        BERTH_RETURN_IF_ERROR(completion_->status);
        if (completion_->compute == Duration()) completion_->compute = Clock::now() - start;
        return *completion_;
      }
    }
    for (size_t i = 0; const Chip& chip : chips_) {
      if (!watchdogs[i++].Look(chip.driver->QueryHealth(chip.index).value_or(berth_chip_health{})))
        continue;
      trouble = Error(absl::StatusCode::kDeadlineExceeded, "a job on ", chip.id,
                      " made no progress for ", bench.watchdog.count(), " ms");
    }
  }
  bench.abandoned->Add([job = shared_from_this()] {
    const MutexLock lock(job->mutex_);
    return !job->completion_.has_value();
  });
  return trouble;
}

void TestJob::OnCompletion(Completion completion) {
  const MutexLock lock(mutex_);
  completion_ = std::move(completion);
  completed_.NotifyAll();
}

}  // namespace berth
