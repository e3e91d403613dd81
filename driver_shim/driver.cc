#include "driver_shim/driver.h"

#include <algorithm>
#include <condition_variable>
#include <optional>
#include <system_error>
#include <thread>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "driver_shim/interrupt.h"
#include "driver_shim/parking.h"
#include "driver_shim/timeout.h"
#include "kernels/tensor.h"

namespace berth {
namespace {

constexpr auto kInterruptTimeout = std::chrono::seconds(1);

}  // namespace

// The context of the driver's completions. It outlives the Driver if the driver is left open.
struct Driver::CompletionTarget {
  std::mutex mutex;
  Driver* driver = nullptr;  // Guarded by mutex.
};

// A call to the driver's reset() on a thread of its own, which shares the ownership of this.
class Driver::PendingReset {
 public:
  template <typename Function>
  static absl::StatusOr<std::shared_ptr<PendingReset>> Start(Function call) {
    auto reset = std::make_shared<PendingReset>();
    try {
      reset->thread_ = std::thread([reset, call] {
        absl::Status result = call();
        const std::lock_guard lock(reset->mutex_);
        reset->result_ = std::move(result);
        reset->ended_.notify_all();
      });
    } catch (const std::system_error&) {
      return absl::ResourceExhaustedError("the host has no room for a thread");
    }
    return reset;
  }

  // Null if the call has not returned. After a result or Abandon(), nothing may be called.
  std::optional<absl::Status> Await(std::chrono::milliseconds timeout,
                                    const std::stop_token& cancellation = {}) {
    std::unique_lock lock(mutex_);
    WaitInLooks(timeout, [&](auto look) {
      return ended_.wait_for(lock, cancellation, look, [&] { return result_.has_value(); });
    });
    if (!result_) return std::nullopt;
    lock.unlock();
    thread_.join();
    return result_;
  }

  void Abandon() { thread_.detach(); }

 private:
  std::thread thread_;
  std::mutex mutex_;
  std::condition_variable_any ended_;
  std::optional<absl::Status> result_;  // Guarded by mutex_.
};

Driver::Driver(const berth_driver_api& api)
    : api_(api), target_(std::make_unique<CompletionTarget>()) {
  target_->driver = this;
}

Driver::~Driver() { Close(); }

template <typename Function, typename... Arguments>
absl::Status Driver::Call(Function function, Arguments... arguments) const {
  berth_error error;
  error.message[0] = '\0';
  const berth_status status = function(handle_, arguments..., &error);
  return status == BERTH_OK ? absl::OkStatus() : FromAbi(status, GetText(error.message));
}

template <typename T>
DriverObject<T> Driver::Own(T* object, void (*release)(berth_driver*, T*)) {
  return {object, [this, release](T* released) {
            if (handle_ != nullptr) release(handle_, released);
          }};
}

absl::StatusOr<std::unique_ptr<Driver>> Driver::Open(const berth_driver_api& api,
                                                     const DriverSpec& spec,
                                                     uint32_t host_threads) {
  std::unique_ptr<Driver> driver(new Driver(api));
  std::vector<berth_option> options;
  options.reserve(spec.options.size());
  for (const auto& [key, value] : spec.options) options.push_back({key.c_str(), value.c_str()});
  const auto args =
      Sized<berth_open_args>({.options = options.data(),
                              .option_count = static_cast<uint32_t>(options.size()),
                              .host_threads = host_threads,
                              .on_completion =
                                  [](void* context, const berth_completion* completion) {
                                    auto& target = *static_cast<CompletionTarget*>(context);
                                    const std::lock_guard lock(target.mutex);
                                    if (target.driver != nullptr)
                                      target.driver->Complete(CopyIn(*completion));
                                  },
                              .context = driver->target_.get()});
  berth_error error = {};
  berth_driver* handle = nullptr;
  const berth_status status = api.open(&args, &handle, &error);
  BERTH_RETURN_IF_ERROR(FromAbi(status, GetText(error.message)));
  driver->handle_ = handle;
  BERTH_ASSIGN_OR_RETURN(driver->inventory_, Inventory::Take(api, handle));
  driver->mapping_ = static_cast<const berth_mapping_extension*>(
      FindExtension(api, handle, BERTH_MAPPING_EXTENSION));
  driver->name_ = spec.name.empty() ? GetText(driver->inventory_.info.name) : spec.name;
  if (driver->name_.empty() ||
      !std::ranges::all_of(driver->name_, [](char c) { return absl::ascii_islower(c); })) {
    return Invalid("the driver's name must be lower-case letters");
  }
  return driver;
}

void Driver::Close() {
  if (handle_ == nullptr) return;
  if (EndOverdueResets()) return api_.close(std::exchange(handle_, nullptr));
  // Nothing may overlap close(), so the driver stays open.
  handle_ = nullptr;
  CompletionTarget& target = *target_.release();
  const std::lock_guard lock(target.mutex);
  target.driver = nullptr;
}

bool Driver::EndOverdueResets() {
  std::unique_lock lock(mutex_);
  const auto resets = std::exchange(overdue_resets_, {});
  lock.unlock();
  if (!resets.empty()) {
    const auto* extension = static_cast<const InterruptExtension*>(
        FindExtension(api_, handle_, InterruptExtension::kName));
    if (extension != nullptr) extension->interrupt(handle_);
  }
  bool have_ended = true;
  for (const auto& reset : resets) {
    have_ended = have_ended && reset->Await(kInterruptTimeout).has_value();
    if (!have_ended) reset->Abandon();
  }
  return have_ended;
}

absl::Status Driver::CheckSupport(uint32_t chip, const Command& command) const {
  absl::Status status = AskSupport(api_, handle_, inventory_, chip, command);
  if (!absl::IsUnimplemented(status)) return status;
  return Unimplemented("the driver ", name_, " lacks the op ", berth_find_op(command.op)->name,
                       " for ", FindElementType(KernelType(command))->name,
                       status.message().empty() ? "" : ": ", status.message());
}

absl::Status Driver::CheckSupportOfAll(uint32_t chip, const ProgramImage& image) const {
  for (const Command& command : image.commands) BERTH_RETURN_IF_ERROR(CheckSupport(chip, command));
  return absl::OkStatus();
}

absl::StatusOr<DriverObject<berth_memory>> Driver::Allocate(uint32_t chip, uint64_t size) {
  berth_memory* memory = nullptr;
  if (size > 0) BERTH_RETURN_IF_ERROR(Call(api_.allocate, chip, size, &memory));
  return Own(memory, api_.free);
}

absl::StatusOr<uint64_t> Driver::Layout(uint32_t chip) const {
  if (mapping_ == nullptr) return Unimplemented("the driver ", name_, " cannot map parameters");
  uint64_t layout = 0;
  BERTH_RETURN_IF_ERROR(Call(mapping_->get_layout, chip, &layout));
  return layout;
}

absl::Status Driver::PackTensor(uint32_t chip, const berth_tensor_rows& rows,
                                std::span<std::byte> packed) const {
  return Call(mapping_->pack_tensor, chip, &rows, packed.data(), packed.size());
}

absl::StatusOr<DriverObject<berth_memory>> Driver::Map(uint32_t chip, int descriptor,
                                                       uint64_t size) {
  berth_memory* memory = nullptr;
  BERTH_RETURN_IF_ERROR(Call(mapping_->map, chip, descriptor, size, &memory));
  return Own(memory, api_.free);
}

absl::Status Driver::Write(const berth_span& to, const void* data) {
  return Call(api_.write, &to, data);
}

absl::Status Driver::Read(const berth_span& from, void* data) {
  return Call(api_.read, &from, data);
}

absl::Status Driver::WriteTensor(const berth_span& to, const berth_tensor_rows& rows) {
  return Call(api_.write_tensor, &to, &rows);
}

absl::StatusOr<berth_memory_statistics> Driver::MemoryStatistics(uint32_t chip) {
  auto statistics = Sized<berth_memory_statistics>();
  BERTH_RETURN_IF_ERROR(Call(api_.get_memory_statistics, chip, &statistics));
  return statistics;
}

absl::StatusOr<DriverObject<berth_host_memory>> Driver::Register(uint32_t chip,
                                                                 const Mapping& mapping) {
  const auto range = Sized<berth_host_range>({.address = mapping.bytes().data(),
                                              .size = mapping.bytes().size(),
                                              .descriptor = mapping.descriptor()});
  berth_host_memory* memory = nullptr;
  BERTH_RETURN_IF_ERROR(Call(api_.register_host_memory, chip, &range, &memory));
  return Own(memory, api_.unregister_host_memory);
}

absl::StatusOr<uint64_t> Driver::MeasureTensor(uint32_t chip, uint32_t space,
                                               const berth_tensor& tensor) {
  uint64_t bytes = 0;
  BERTH_RETURN_IF_ERROR(Call(api_.measure_tensor, chip, space, &tensor, &bytes));
  return bytes;
}

absl::StatusOr<berth_program_size> Driver::MeasureProgram(uint32_t chip,
                                                          const ProgramImage& image) {
  BERTH_RETURN_IF_ERROR(CheckSupportOfAll(chip, image));
  auto size = Sized<berth_program_size>();
  BERTH_RETURN_IF_ERROR(image.WithDesc([&](const berth_program_desc& desc) {
    return Call(api_.measure_program, chip, &desc, &size);
  }));
  return size;
}

absl::StatusOr<DriverObject<berth_program>> Driver::LoadProgram(uint32_t chip,
                                                                const ProgramImage& image) {
  BERTH_RETURN_IF_ERROR(CheckSupportOfAll(chip, image));
  berth_program* program = nullptr;
  BERTH_RETURN_IF_ERROR(image.WithDesc([&](const berth_program_desc& desc) {
    return Call(api_.load_program, chip, &desc, &program);
  }));
  return Own(program, api_.unload_program);
}

absl::StatusOr<DriverObject<berth_plan>> Driver::CreatePlan(std::span<const PlanPart> parts) {
  berth_plan* plan = nullptr;
  BERTH_RETURN_IF_ERROR(Call([&](berth_driver* handle, berth_error* error) {
    return berth::CreatePlan(api_, handle, parts, &plan, error);
  }));
  return Own(plan, api_.destroy_plan);
}

absl::Status Driver::Submit(berth_plan* plan, CompletionListener& listener) {
  auto job = Sized<berth_job>({.plan = plan});
  {
    const std::lock_guard lock(mutex_);
    job.id = ++last_job_id_;
    jobs_.emplace_back(job.id, &listener);
  }
  absl::Status status = Call(api_.submit, &job);
  if (!status.ok()) Forget(listener);
  return status;
}

void Driver::Forget(const CompletionListener& listener) {
  const std::lock_guard lock(mutex_);
  std::erase_if(jobs_, [&](const auto& job) { return job.second == &listener; });
  for (Job& job : recent_jobs_) {
    if (job.second == &listener) job = {};
  }
}

void Driver::Complete(const berth_completion& completion) {
  const std::lock_guard lock(mutex_);
  const auto job = std::ranges::find_if(
      jobs_, [&](const auto& next) { return next.first == completion.job_id; });
  Job& recent = recent_jobs_[completion.job_id % recent_jobs_.size()];
  if (job == jobs_.end()) {
    ++stray_completions_;
    if (recent.first == completion.job_id && recent.second != nullptr)
      recent.second->OnRepeatedCompletion();
    return;
  }
  recent = *job;
  using std::chrono::nanoseconds;
  job->second->OnCompletion(
      {.status =
           FromAbi(completion.status, completion.message != nullptr ? completion.message : ""),
       .upload = nanoseconds(completion.upload_ns),
       .compute = nanoseconds(completion.compute_ns),
       .download = nanoseconds(completion.download_ns),
       .modelled = nanoseconds(completion.modelled_ns)});
  jobs_.erase(job);
}

uint64_t Driver::stray_completions() const {
  const std::lock_guard lock(mutex_);
  return stray_completions_;
}

absl::Status Driver::SetTiming(berth_plan* plan, bool is_on) {
  return Call(std::bind_front(berth::SetTiming, std::cref(api_)), plan, is_on);
}

absl::Status Driver::GetCommandTimes(berth_plan* plan, uint32_t part,
                                     std::span<uint64_t> nanoseconds) {
  return Call(std::bind_front(berth::GetCommandTimes, std::cref(api_)), plan, part, nanoseconds);
}

absl::StatusOr<berth_chip_health> Driver::QueryHealth(uint32_t chip) {
  auto health = Sized<berth_chip_health>();
  BERTH_RETURN_IF_ERROR(Call(api_.query_health, chip, &health));
  return health;
}

void Driver::SetIdle(uint32_t chip, bool is_idle) {
  const auto* extension =
      static_cast<const ParkingExtension*>(FindExtension(api_, handle_, ParkingExtension::kName));
  if (extension != nullptr) extension->set_idle(handle_, chip, is_idle);
}

absl::Status Driver::Reset(uint32_t chip, uint32_t level, std::chrono::milliseconds deadline,
                           const std::stop_token& cancellation) {
  // It may outlive this object, so it takes copies.
  const auto call = [reset = api_.reset, handle = handle_, chip, level] {
    berth_error error = {};
    const berth_status status = reset(handle, chip, level, &error);
    return FromAbi(status, GetText(error.message));
  };
  BERTH_ASSIGN_OR_RETURN(std::shared_ptr<PendingReset> reset, PendingReset::Start(call));
  if (const std::optional<absl::Status> result = reset->Await(deadline, cancellation))
    return *result;
  const std::lock_guard lock(mutex_);
  std::erase_if(overdue_resets_,
                [](const auto& earlier) { return earlier->Await({}).has_value(); });
  overdue_resets_.push_back(std::move(reset));
  if (cancellation.stop_requested()) return absl::CancelledError("the reset was not waited for");
  return Error(absl::StatusCode::kDeadlineExceeded, "the reset did not end within ",
               deadline.count(), " ms");
}

absl::Status Driver::InjectFault(uint32_t chip, const std::string& kind, uint32_t after_jobs) {
  return Call([&](berth_driver* handle, berth_error* error) {
    return berth::InjectFault(api_, handle, chip, kind, after_jobs, error);
  });
}

}  // namespace berth
