#include "driver_shim/worker/proxy.h"

#include <algorithm>
#include <future>
#include <numeric>
#include <optional>
#include <set>

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "driver_shim/interrupt.h"
#include "driver_shim/parking.h"
#include "driver_shim/thunk.h"
#include "driver_shim/worker/supervisor.h"
#include "kernels/tensor.h"

namespace berth::worker {
namespace {

constexpr size_t kMostKeptAnswers = 16384;

// What the proxy hands out for every kind of object.
struct Remote {
  std::shared_ptr<Process> process;  // The life that it belongs to.
  uint32_t chip;
  void* object;
};

const Remote& RemoteOf(const void* handle) { return *static_cast<const Remote*>(handle); }

// Names each chip's worker by the lowest chip that it shares a device or a link with.
std::vector<uint32_t> AssignWorkers(std::span<const berth_chip_info> chips) {
  std::vector<uint32_t> workers(chips.size());
  std::iota(workers.begin(), workers.end(), 0);
  for (size_t i = 0; i < chips.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      const bool linked =
          chips[i].link_group != BERTH_NO_GROUP && chips[i].link_group == chips[j].link_group;
      if ((!linked && chips[i].device != chips[j].device) || workers[i] == workers[j]) continue;
      const auto [kept, merged] = std::minmax({workers[i], workers[j]});
      std::ranges::replace(workers, merged, kept);
    }
  }
  return workers;
}

// Each public method is the call of that name in berth_driver.h.
class Proxy {
 public:
  absl::Status Open(const berth_open_args& args) {
    std::vector<std::string> words;
    int64_t patience = 0;
    Process::Settings settings;
    for (const berth_option& option : std::span(args.options, args.option_count)) {
      if (option.key == kProgramOption) {
        settings.program = option.value;
      } else if (option.key == kPluginOption) {
        settings.plugin = option.value;
      } else if (option.key != kPatienceOption || !absl::SimpleAtoi(option.value, &patience)) {
        words.insert(words.end(), {option.key, option.value});
      }
    }
    settings.patience = std::chrono::milliseconds(patience);
    settings.report = [report = args.on_completion, context = args.context](
                          const berth_completion& completion) { report(context, &completion); };
    const auto open_request = [&](const Assignment& assignment) {
      return Message::Of(Call::kOpen, uint32_t{0}, words, args.host_threads, assignment);
    };

    BERTH_ASSIGN_OR_RETURN(std::shared_ptr<Process> first, Process::Start(settings));
    BERTH_ASSIGN_OR_RETURN(Message reply, first->Ask(Call::kOpen, open_request({})));
    inventory_ = reply.Take<Inventory>();
    workers_ = AssignWorkers(inventory_.chips);
    counters_.resize(workers_.size());
    is_idle_.resize(workers_.size());
    // It has opened every card, and would keep the others' from being reset.
    if (HasCards() && std::ranges::any_of(workers_, std::identity())) {
      first->Ask(Call::kClose, Message::Of(Call::kClose)).IgnoreError();
      first.reset();
    }
    for (uint32_t chip = 0; chip < workers_.size(); ++chip) {
      inventory_.chips[chip].reset_groups[BERTH_RESET_WORKER] =
          static_cast<int32_t>(workers_[chip]);
      if (workers_[chip] != chip) continue;
      supervisors_[chip] = std::make_unique<Supervisor>(settings, open_request(AssignmentOf(chip)),
                                                        std::exchange(first, nullptr));
    }
    for (const auto& [worker, supervisor] : supervisors_) {
      // One bad card must not keep the others from serving. Its health will show it.
      const absl::Status status = supervisor->Use().status();
      if (!HasCards()) BERTH_RETURN_IF_ERROR(status);
    }
    return absl::OkStatus();
  }

  // Side by side, so that workers that do not answer are waited for only once.
  ~Proxy() {
    remotes_.clear();
    std::vector<std::future<void>> closing;
    for (auto& [worker, supervisor] : supervisors_)
      closing.push_back(std::async([last = &supervisor] { last->reset(); }));
  }

  absl::Status GetDriverInfo(berth_driver_info* info) const {
    CopyOut(inventory_.info, info);
    return absl::OkStatus();
  }
  absl::Status GetDeviceInfo(uint32_t device, berth_device_info* info) {
    if (device >= inventory_.devices.size()) return Invalid("there is no device ", device);
    CopyOut(inventory_.devices[device], info);
    return absl::OkStatus();
  }
  absl::Status GetChipInfo(uint32_t chip, berth_chip_info* info) {
    BERTH_RETURN_IF_ERROR(SupervisorOf(chip).status());
    CopyOut(inventory_.chips[chip], info);
    return absl::OkStatus();
  }
  const Inventory& inventory() const { return inventory_; }

  // A model repeats a few commands at many locations, so each answer is kept.
  absl::Status SupportsCommand(uint32_t chip, const berth_command* sent) {
    Command command = FromAbi(*sent);
    BERTH_RETURN_IF_ERROR(SupervisorOf(chip).status());
    if (!inventory_.judges_commands) return Unimplemented("the plugin has no supports_command()");
    for (berth_operand& operand : command.operands) operand.location = 0;
    const std::string key = Message::Of(chip, command).bytes();
    std::unique_lock lock(mutex_);
    if (const auto known = support_.find(key); known != support_.end()) return known->second;
    lock.unlock();
    absl::Status answer = Ask(Call::kSupportsCommand, chip, FromAbi(*sent)).status();
    if (!answer.ok() && !absl::IsUnimplemented(answer)) return answer;
    lock.lock();
    if (support_.size() >= kMostKeptAnswers) support_.clear();
    support_.emplace(key, answer);
    return answer;
  }

  absl::Status Allocate(uint32_t chip, uint64_t size, berth_memory** memory) {
    return Create(chip, Call::kAllocate, Message::Of(Call::kAllocate, chip, size), memory);
  }
  absl::Status Write(const berth_span* to, const void* data) {
    return Access(Call::kWrite, *to, {static_cast<const std::byte*>(data), to->size}, {});
  }
  absl::Status Read(const berth_span* from, void* data) {
    return Access(Call::kRead, *from, {}, {static_cast<std::byte*>(data), from->size});
  }
  absl::Status WriteTensor(const berth_span* to, const berth_tensor_rows* rows) {
    BERTH_RETURN_IF_ERROR(CheckTensor(rows->tensor));
    if (rows->row_count > RowCount(rows->tensor)) return Invalid("the tensor has fewer rows");
    const Bytes data(static_cast<const std::byte*>(rows->data),
                     rows->row_count * RowBytes(rows->tensor));
    return Access(Call::kWriteTensor, *to, data, {}, Sized(*rows));
  }
  absl::Status GetMemoryStatistics(uint32_t chip, berth_memory_statistics* statistics) {
    BERTH_ASSIGN_OR_RETURN(Supervisor * supervisor, SupervisorOf(chip));
    const std::shared_ptr<Process> process = supervisor->Peek().process;
    Message reply;  // An empty one gives zeros.
    if (process != nullptr) {
      BERTH_ASSIGN_OR_RETURN(reply, process->Ask(Call::kGetMemoryStatistics,
                                                 Message::Of(Call::kGetMemoryStatistics, chip)));
    }
    CopyOut(reply.Take<berth_memory_statistics>(), statistics);
    return absl::OkStatus();
  }
  absl::Status RegisterHostMemory(uint32_t chip, const berth_host_range* range,
                                  berth_host_memory** memory) {
    Message request = Message::Of(Call::kRegisterHostMemory, chip, range->size);
    request.descriptor = range->descriptor;
    return Create(chip, Call::kRegisterHostMemory, request, memory);
  }

  absl::Status MeasureTensor(uint32_t chip, uint32_t space, const berth_tensor* tensor,
                             uint64_t* bytes) {
    BERTH_ASSIGN_OR_RETURN(Message reply, Ask(Call::kMeasureTensor, chip, *tensor, space));
    *bytes = reply.Take<uint64_t>();
    return absl::OkStatus();
  }
  absl::Status MeasureProgram(uint32_t chip, const berth_program_desc* desc,
                              berth_program_size* size) {
    BERTH_ASSIGN_OR_RETURN(Message reply,
                           Ask(Call::kMeasureProgram, chip, ProgramImage::From(*desc)));
    CopyOut(reply.Take<berth_program_size>(), size);
    return absl::OkStatus();
  }
  absl::Status LoadProgram(uint32_t chip, const berth_program_desc* desc, berth_program** program) {
    return Create(chip, Call::kLoadProgram,
                  Message::Of(Call::kLoadProgram, chip, ProgramImage::From(*desc)), program);
  }

  absl::Status CreatePlan(const berth_plan_desc* desc, berth_plan** plan) {
    if (desc->part_count == 0 || desc->parts[0]->program == nullptr) {
      return Invalid("a plan needs a program");
    }
    const uint32_t chip = RemoteOf(desc->parts[0]->program).chip;
    BERTH_ASSIGN_OR_RETURN(const std::shared_ptr<Process> process, ProcessOf(chip));
    bool foreign = false;
    const auto translate = [&]<typename T>(T*& handle) {
      if (handle == nullptr) return;
      foreign = foreign || RemoteOf(handle).process != process;
      handle = static_cast<T*>(RemoteOf(handle).object);
    };
    std::vector<PlanPart> parts;
    for (const berth_plan_part* given : std::span(desc->parts, desc->part_count)) {
      PlanPart& part = parts.emplace_back(PlanPart::From(*given));
      translate(part.program);
      for (berth_span* span : {&part.workspace, &part.input, &part.output}) translate(span->memory);
      for (auto* spans : {&part.parameters, &part.kv}) {
        for (berth_span& span : *spans) translate(span.memory);
      }
      for (auto* transfers : {&part.uploads, &part.downloads}) {
        for (berth_transfer& transfer : *transfers) {
          translate(transfer.host);
          translate(transfer.device.memory);
        }
      }
    }
    if (foreign) return FromAbi(BERTH_ABORTED, "the plan uses an object of another worker process");
    return CreateIn(process, chip, Call::kCreatePlan, Message::Of(Call::kCreatePlan, chip, parts),
                    plan);
  }

  // A dead worker has released everything already.
  void Release(Call call, const void* handle) {
    if (handle == nullptr) return;
    const Remote& remote = RemoteOf(handle);
    remote.process->Ask(call, Message::Of(call, remote.chip, remote.object)).IgnoreError();
    std::unique_lock lock(mutex_);
    const auto released = remotes_.extract(handle);
    lock.unlock();
  }

  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): it is one of the calls.
  absl::Status Submit(const berth_job* job) {
    if (job->plan == nullptr) return Invalid("a job needs a plan");
    const Remote& plan = RemoteOf(job->plan);
    return plan.process->Submit(
        plan.chip,
        Sized<berth_job>({.id = job->id, .plan = static_cast<berth_plan*>(plan.object)}));
  }

  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): likewise.
  absl::Status SetTiming(berth_plan* plan, uint32_t is_on) {
    return AskAbout(plan, Call::kSetTiming, is_on != 0).status();
  }
  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): likewise.
  absl::Status GetCommandTimes(berth_plan* plan, uint32_t part, uint32_t count,
                               uint64_t* nanoseconds) {
    BERTH_ASSIGN_OR_RETURN(Message reply, AskAbout(plan, Call::kGetCommandTimes, part, count));
    auto times = reply.Take<std::vector<uint64_t>>();
    times.resize(count);
    std::ranges::copy(times, nanoseconds);
    return absl::OkStatus();
  }

  absl::Status QueryHealth(uint32_t chip, berth_chip_health* out) {
    BERTH_ASSIGN_OR_RETURN(Supervisor * supervisor, SupervisorOf(chip));
    // A chip that is back in service needs its worker, which watches the card.
    const absl::Status woken = IsParkable(chip) ? absl::OkStatus() : supervisor->Use().status();
    const Supervisor::Life life = supervisor->Peek();
    absl::StatusOr<Message> reply = Message();
    if (!woken.ok()) reply = woken;
    if (life.process != nullptr)
      reply = life.process->Ask(Call::kQueryHealth, Message::Of(Call::kQueryHealth, chip));
    std::unique_lock lock(mutex_);
    if (supervisor->Peek().number != life.number) {
      lock.unlock();
      return QueryHealth(chip, out);  // That answer was of a worker that has been replaced.
    }
    Counters& counters = counters_[chip];
    if (counters.life != life.number || life.process == nullptr)
      counters = {.earlier = counters.Total(), .life = life.number};
    if (reply.ok()) counters.latest = reply->Take<berth_chip_health>();
    berth_chip_health health = counters.Total();
    health.resets += life.restarts;
    if (!reply.ok()) {
      health.status = BERTH_DEVICE_LOST;
      health.reset_level = BERTH_RESET_WORKER;
      health.jobs_in_flight = 0;
      SetText(health.reason, reply.status().message());
    }
    CopyOut(health, out);
    return absl::OkStatus();
  }

  absl::Status Reset(uint32_t chip, uint32_t level) {
    BERTH_ASSIGN_OR_RETURN(Supervisor * supervisor, SupervisorOf(chip));
    if (level == BERTH_RESET_WORKER) return supervisor->Restart();
    BERTH_ASSIGN_OR_RETURN(const std::shared_ptr<Process> process, supervisor->Use());
    return process->Reset(chip, level);
  }

  // See driver_shim/interrupt.h.
  void Interrupt() {
    for (const auto& [worker, supervisor] : supervisors_) supervisor->Interrupt();
  }

  // See driver_shim/parking.h.
  void SetIdle(uint32_t chip, bool is_idle) {
    std::unique_lock lock(mutex_);
    is_idle_.at(chip) = is_idle;
    lock.unlock();
    if (IsParkable(chip)) supervisors_.at(workers_[chip])->ParkIfUnused();
  }

  absl::Status Inject(uint32_t chip, const char* kind, uint32_t after_jobs) {
    return Ask(Call::kInjectFault, chip, std::string(kind), after_jobs).status();
  }

 private:
  // A chip's counters go on across the lives of its worker.
  struct Counters {
    berth_chip_health Total() const {
      berth_chip_health total = latest;
      total.jobs_completed += earlier.jobs_completed;
      total.jobs_failed += earlier.jobs_failed;
      total.resets += earlier.resets;
      total.link_bytes += earlier.link_bytes;
      total.link_ns += earlier.link_ns;
      total.submissions += earlier.submissions;
      total.kernels_run += earlier.kernels_run;
      return total;
    }

    berth_chip_health earlier = {};
    berth_chip_health latest = {};
    uint64_t life = 0;  // That of `latest`.
  };

  // Whether the devices are hardware, which can be told apart from one process to the next.
  bool HasCards() const {
    return std::ranges::none_of(inventory_.devices, [](const berth_device_info& device) {
      return device.hardware_id[0] == '\0';
    });
  }

  Assignment AssignmentOf(uint32_t worker) const {
    Assignment assignment;
    std::set<uint32_t> devices;
    for (uint32_t chip = 0; chip < workers_.size(); ++chip) {
      if (HasCards() && workers_[chip] != worker) continue;
      assignment.chips.push_back(chip);
      const uint32_t device = inventory_.chips[chip].device;
      if (HasCards() && devices.insert(device).second)
        assignment.devices.push_back(inventory_.devices[device]);
    }
    return assignment;
  }

  bool IsParkable(uint32_t chip) {
    const std::lock_guard lock(mutex_);
    for (size_t other = 0; other < workers_.size(); ++other) {
      if (workers_[other] == workers_[chip] && !is_idle_[other]) return false;
    }
    return HasCards();
  }

  absl::StatusOr<Supervisor*> SupervisorOf(uint32_t chip) const {
    if (chip >= workers_.size()) return Invalid("there is no chip ", chip);
    return supervisors_.at(workers_[chip]).get();
  }

  absl::StatusOr<std::shared_ptr<Process>> ProcessOf(uint32_t chip) const {
    BERTH_ASSIGN_OR_RETURN(Supervisor * supervisor, SupervisorOf(chip));
    return supervisor->Use();
  }

  template <typename... Arguments>
  absl::StatusOr<Message> Ask(Call call, uint32_t chip, const Arguments&... arguments) {
    BERTH_ASSIGN_OR_RETURN(const std::shared_ptr<Process> process, ProcessOf(chip));
    return process->Ask(call, Message::Of(call, chip, arguments...));
  }

  template <typename... Arguments>
  static absl::StatusOr<Message> AskAbout(const berth_plan* plan, Call call,
                                          const Arguments&... arguments) {
    const Remote& remote = RemoteOf(plan);
    return remote.process->Ask(call, Message::Of(call, remote.chip, remote.object, arguments...));
  }

  template <typename T>
  absl::Status Create(uint32_t chip, Call call, const Message& request, T** handle) {
    BERTH_ASSIGN_OR_RETURN(const std::shared_ptr<Process> process, ProcessOf(chip));
    return CreateIn(process, chip, call, request, handle);
  }

  template <typename T>
  absl::Status CreateIn(const std::shared_ptr<Process>& process, uint32_t chip, Call call,
                        const Message& request, T** handle) {
    BERTH_ASSIGN_OR_RETURN(Message reply, process->Ask(call, request));
    auto remote = std::make_unique<Remote>(Remote{process, chip, reply.Take<void*>()});
    *handle = reinterpret_cast<T*>(remote.get());
    const std::lock_guard lock(mutex_);
    remotes_.emplace(*handle, std::move(remote));
    return absl::OkStatus();
  }

  static absl::Status Access(Call call, berth_span span, Bytes in, MutableBytes out,
                             const berth_tensor_rows& rows = {}) {
    if (span.memory == nullptr) return Invalid("the span has no memory");
    const Remote& remote = RemoteOf(span.memory);
    span.memory = static_cast<berth_memory*>(remote.object);
    return remote.process->Transfer(call, Message::Of(call, remote.chip, span, rows), in, out);
  }

  // These do not change once Open() has returned.
  Inventory inventory_;
  std::vector<uint32_t> workers_;                                // By chip.
  std::map<uint32_t, std::unique_ptr<Supervisor>> supervisors_;  // By worker.

  std::mutex mutex_;
  // The rest is guarded by mutex_, which is never held while a worker is awaited.
  std::vector<bool> is_idle_;  // By chip.
  std::map<const void*, std::unique_ptr<Remote>> remotes_;
  std::vector<Counters> counters_;               // By chip.
  std::map<std::string, absl::Status> support_;  // By chip and command, without its locations.
};

template <Call kCall, typename T>
void Release(berth_driver* driver, T* object) {
  DriverAs<Proxy>(driver).Release(kCall, object);
}

berth_status Open(const berth_open_args* args, berth_driver** driver, berth_error* error) {
  return CatchExceptions(error, [&] {
    auto proxy = std::make_unique<Proxy>();
    const absl::Status status = proxy->Open(*args);
    if (status.ok()) *driver = reinterpret_cast<berth_driver*>(proxy.release());
    return status;
  });
}

const void* GetExtension(berth_driver* driver, const char* name) {
  if (name != nullptr && std::string_view(name) == kOriginalOpsExtension)
    return DriverAs<Proxy>(driver).inventory().judges_commands ? nullptr : kOriginalOpsExtension;
  static constexpr ParkingExtension kParking = {
      sizeof(kParking), [](berth_driver* self, uint32_t chip, bool is_idle) {
        DriverAs<Proxy>(self).SetIdle(chip, is_idle);
      }};
  if (name != nullptr && std::string_view(name) == ParkingExtension::kName) return &kParking;
  return AllExtensions<Proxy>(driver, name);
}

}  // namespace

const berth_driver_api& ProxyApi() {
  static constexpr berth_driver_api kApi = {
      .struct_size = sizeof(berth_driver_api),
      .abi_major = BERTH_ABI_MAJOR,
      .open = Open,
      .close = [](berth_driver* driver) { delete &DriverAs<Proxy>(driver); },
      .get_driver_info = kThunk<&Proxy::GetDriverInfo>,
      .get_device_info = kThunk<&Proxy::GetDeviceInfo>,
      .get_chip_info = kThunk<&Proxy::GetChipInfo>,
      .supports =
          [](berth_driver* driver, uint32_t chip, uint32_t op, uint32_t type) {
            return DriverAs<Proxy>(driver).inventory().Supports(chip, op, type) ? 1 : 0;
          },
      .allocate = kThunk<&Proxy::Allocate>,
      .free = Release<Call::kFree>,
      .write = kThunk<&Proxy::Write>,
      .read = kThunk<&Proxy::Read>,
      .write_tensor = kThunk<&Proxy::WriteTensor>,
      .get_memory_statistics = kThunk<&Proxy::GetMemoryStatistics>,
      .register_host_memory = kThunk<&Proxy::RegisterHostMemory>,
      .unregister_host_memory = Release<Call::kUnregisterHostMemory>,
      .measure_tensor = kThunk<&Proxy::MeasureTensor>,
      .measure_program = kThunk<&Proxy::MeasureProgram>,
      .load_program = kThunk<&Proxy::LoadProgram>,
      .unload_program = Release<Call::kUnloadProgram>,
      .create_plan = kThunk<&Proxy::CreatePlan>,
      .destroy_plan = Release<Call::kDestroyPlan>,
      .submit = kThunk<&Proxy::Submit>,
      .query_health = kThunk<&Proxy::QueryHealth>,
      .reset = kThunk<&Proxy::Reset>,
      .get_extension = GetExtension,
      .supports_command = kThunk<&Proxy::SupportsCommand>,
  };
  return kApi;
}

}  // namespace berth::worker
