// The smallest job, for tests of drivers.

#ifndef BERTH_DRIVER_SHIM_COPY_JOB_H_
#define BERTH_DRIVER_SHIM_COPY_JOB_H_

#include <future>

#include "base/bytes.h"
#include "base/testing.h"
#include "driver_shim/driver.h"
#include "kernels/tensor.h"

namespace berth {

// A plan that gathers row 0 of its input into its output.
class CopyJob final : public CompletionListener {
 public:
  CopyJob(Driver& driver, uint32_t chip)
      : driver_(driver),
        registration_(Must(driver.Register(chip, host_))),
        memory_(Must(driver.Allocate(chip, 512))) {
    const berth_tensor row = MakeTensor(BERTH_TYPE_F32, {1, 1});
    const Command gather = {BERTH_OP_GATHER,
                            {{},
                             {BERTH_SPACE_INPUT, 0, 4, MakeTensor(BERTH_TYPE_I32, {1})},
                             {BERTH_SPACE_INPUT, 0, 0, row},
                             {BERTH_SPACE_OUTPUT, 0, 0, row}}};
    program_ = Must(
        driver.LoadProgram(chip, {.commands = {gather}, .regions = {.input = 8, .output = 4}}));
    part = {.program = program_.get(),
            .input = {memory_.get(), 0, 8},
            .output = {memory_.get(), 256, 4}};
    part.uploads = {{registration_.get(), 0, part.input}};
    part.downloads = {{registration_.get(), 8, part.output}};
    plan_ = Must(driver.CreatePlan({&part, 1}));
  }
  ~CopyJob() { driver_.Forget(*this); }

  absl::Status Submit(float value) {
    MutableViewAs<float>(host_.bytes())[0] = value;
    done_ = {};
    result_ = done_.get_future();
    return driver_.Submit(plan_.get(), *this);
  }

  bool HasEnded() const {
    return result_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

  absl::StatusOr<float> Await() {
    const absl::Status status = result_.get();
    driver_.Forget(*this);  // Waits for OnCompletion() to return.
    BERTH_RETURN_IF_ERROR(status);
    return ViewAs<float>(host_.bytes())[2];
  }

  PlanPart part;

 private:
  void OnCompletion(Completion completion) override { done_.set_value(completion.status); }

  Driver& driver_;
  Mapping host_ = Must(Mapping::Shareable(12));
  DriverObject<berth_host_memory> registration_;
  DriverObject<berth_memory> memory_;
  DriverObject<berth_program> program_;
  DriverObject<berth_plan> plan_;
  std::promise<absl::Status> done_;
  std::future<absl::Status> result_;
};

}  // namespace berth

#endif  // BERTH_DRIVER_SHIM_COPY_JOB_H_
