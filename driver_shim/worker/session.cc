#include "driver_shim/worker/session.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/status.h"
#include "driver_shim/plugin.h"

namespace berth::worker {
namespace {

const berth_host_range kNoRange = {.address = MAP_FAILED, .descriptor = -1};

// Its address is MAP_FAILED if it cannot be mapped.
berth_host_range Map(uint64_t size, int descriptor) {
  return Sized<berth_host_range>(
      {.address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0),
       .size = size,
       .descriptor = descriptor});
}

void Unmap(const berth_host_range& range) {
  if (range.address != MAP_FAILED) munmap(range.address, range.size);
  if (range.descriptor >= 0) close(range.descriptor);
}

// The driver may have listed only the devices that it was asked for, or all.
absl::StatusOr<std::map<uint32_t, uint32_t>> FindChips(const Assignment& assignment,
                                                       const Inventory& inventory) {
  std::vector<uint32_t> found;
  for (uint32_t chip = 0; chip < inventory.chips.size(); ++chip) {
    const std::string id = GetText(inventory.devices[inventory.chips[chip].device].hardware_id);
    const auto is_its = [&](const berth_device_info& one) { return one.hardware_id == id; };
    if (assignment.devices.empty() || std::ranges::any_of(assignment.devices, is_its))
      found.push_back(chip);
  }
  if (!assignment.chips.empty() && found.size() != assignment.chips.size())
    return absl::InternalError("the new worker process sees other chips than the old one");
  std::map<uint32_t, uint32_t> chips;
  for (size_t i = 0; i < assignment.chips.size(); ++i) chips[assignment.chips[i]] = found[i];
  return chips;
}

class Session {
 public:
  explicit Session(SharedState& shared) : shared_(shared) {}
  ~Session() { Unmap(buffer_); }

  void Serve(const Channel& channel) {
    while (true) {
      absl::StatusOr<Message> request = channel.Receive();
      if (!request.ok()) return;
      ++shared_.fence;
      const Message reply = Answer(*request);
      ++shared_.fence;
      if (!channel.Send(reply).ok()) return;
    }
  }

 private:
  template <typename... Results>
  Message Reply(berth_status status, const Results&... results) {
    return Message::Of(status, status == BERTH_OK ? "" : GetText(error_.message), results...);
  }

  // Makes a call whose last argument before the error is its result.
  template <typename Result, typename Function, typename... Arguments>
  Message Fetch(Result result, Function function, Arguments... arguments) {
    const berth_status status = function(shared_.driver, arguments..., &result, &error_);
    return Reply(status, result);
  }

  template <typename T>
  Message Release(void (*release)(berth_driver*, T*), Message& request) {
    release(shared_.driver, request.Take<T*>());
    return Reply(BERTH_OK);
  }

  Message Answer(Message& request) {
    error_.message[0] = '\0';
    const auto call = request.Take<Call>();
    auto chip = request.Take<uint32_t>();
    if (call != Call::kOpen && shared_.own_chips.contains(chip)) chip = shared_.own_chips.at(chip);
    switch (call) {
      case Call::kOpen:
        return Open(request);
      case Call::kClose:
        shared_.api->close(shared_.driver);
        return Reply(BERTH_OK);
      case Call::kAllocate:
        return Fetch<berth_memory*>(nullptr, shared_.api->allocate, chip, request.Take<uint64_t>());
      case Call::kFree:
        return Release(shared_.api->free, request);
      case Call::kWrite:
      case Call::kRead:
      case Call::kWriteTensor:
        return Access(call, request);
      case Call::kGetMemoryStatistics:
        return Fetch(Sized<berth_memory_statistics>(), shared_.api->get_memory_statistics, chip);
      case Call::kRegisterHostMemory:
        return Register(chip, request);
      case Call::kUnregisterHostMemory:
        return Unregister(request.Take<berth_host_memory*>());
      case Call::kMeasureTensor: {
        const auto tensor = request.Take<berth_tensor>();
        return Fetch<uint64_t>(0, shared_.api->measure_tensor, chip, request.Take<uint32_t>(),
                               &tensor);
      }
      case Call::kMeasureProgram:
        return request.Take<ProgramImage>().WithDesc([&](const berth_program_desc& desc) {
          return Fetch(Sized<berth_program_size>(), shared_.api->measure_program, chip, &desc);
        });
      case Call::kLoadProgram:
        return request.Take<ProgramImage>().WithDesc([&](const berth_program_desc& desc) {
          return Fetch<berth_program*>(nullptr, shared_.api->load_program, chip, &desc);
        });
      case Call::kUnloadProgram:
        return Release(shared_.api->unload_program, request);
      case Call::kCreatePlan: {
        const auto parts = request.Take<std::vector<PlanPart>>();
        return Fetch<berth_plan*>(nullptr, [&](berth_driver*, berth_plan** plan, berth_error*) {
          return CreatePlan(*shared_.api, shared_.driver, parts, plan, &error_);
        });
      }
      case Call::kDestroyPlan:
        return Release(shared_.api->destroy_plan, request);
      case Call::kSubmit: {
        const auto job = request.Take<berth_job>();
        return Reply(shared_.api->submit(shared_.driver, &job, &error_));
      }
      case Call::kQueryHealth:
        return Fetch(Sized<berth_chip_health>(), shared_.api->query_health, chip);
      case Call::kReset:
        return Reset(chip, request.Take<uint32_t>());
      case Call::kInjectFault:
        return Inject(chip, request);
      case Call::kSupportsCommand:
        return Reply(shared_.api->supports_command(
            shared_.driver, chip, SentCommand(request.Take<Command>()).get(), &error_));
      case Call::kSetTiming: {
        auto* plan = request.Take<berth_plan*>();
        return Reply(SetTiming(*shared_.api, shared_.driver, plan, request.Take<bool>(), &error_));
      }
      case Call::kGetCommandTimes:
        return CommandTimes(request);
      case Call::kPing:
        return Reply(BERTH_OK);
    }
    return Reply(BERTH_INTERNAL);
  }

  Message Open(Message& request) {
    const auto api = LoadPlugin(shared_.plugin);
    if (!api.ok()) return Reply(ToAbi(api.status(), &error_));
    shared_.api = *api;
    const auto words = request.Take<std::vector<std::string>>();
    std::vector<berth_option> options;
    for (size_t i = 0; i + 1 < words.size(); i += 2) {
      options.push_back({words[i].c_str(), words[i + 1].c_str()});
    }
    const auto host_threads = request.Take<uint32_t>();
    const auto assignment = request.Take<Assignment>();
    std::vector<const berth_device_info*> devices;
    for (const berth_device_info& device : assignment.devices) devices.push_back(&device);
    const auto args =
        Sized<berth_open_args>({.options = options.data(),
                                .option_count = static_cast<uint32_t>(options.size()),
                                .host_threads = host_threads,
                                .on_completion = Forward,
                                .context = &shared_,
                                .wanted_devices = devices.data(),
                                .wanted_device_count = static_cast<uint32_t>(devices.size())});
    if (const berth_status status = shared_.api->open(&args, &shared_.driver, &error_))
      return Reply(status);
    absl::StatusOr<Inventory> inventory = Inventory::Take(*shared_.api, shared_.driver);
    const auto chips = inventory.ok() ? FindChips(assignment, *inventory) : inventory.status();
    if (!chips.ok()) return Reply(ToAbi(chips.status(), &error_));
    shared_.own_chips = *chips;
    return Reply(BERTH_OK, *inventory);
  }

  Message Access(Call call, Message& request) {
    const auto span = request.Take<berth_span>();
    auto rows = request.Take<berth_tensor_rows>();
    const auto size = request.Take<uint64_t>();
    if (request.descriptor >= 0) {
      Unmap(buffer_);
      buffer_ = Map(size, request.descriptor);
    }
    berth_status status = BERTH_OK;
    if (buffer_.address == MAP_FAILED || buffer_.size != size) {
      status = ToAbi(absl::ResourceExhaustedError("the worker cannot map the data"), &error_);
    } else if (call == Call::kWrite) {
      status = shared_.api->write(shared_.driver, &span, buffer_.address, &error_);
    } else if (call == Call::kRead) {
      status = shared_.api->read(shared_.driver, &span, buffer_.address, &error_);
    } else {
      rows.data = buffer_.address;
      status = shared_.api->write_tensor(shared_.driver, &span, &rows, &error_);
    }
    if (buffer_.size > kMostKeptBufferBytes) Unmap(std::exchange(buffer_, kNoRange));
    return Reply(status);
  }

  Message Register(uint32_t chip, Message& request) {
    const berth_host_range range = Map(request.Take<uint64_t>(), request.descriptor);
    berth_host_memory* memory = nullptr;
    const berth_status status =
        range.address == MAP_FAILED
            ? ToAbi(Invalid("the worker cannot map the host memory"), &error_)
            : shared_.api->register_host_memory(shared_.driver, chip, &range, &memory, &error_);
    if (status == BERTH_OK) {
      const MutexLock lock(shared_.ranges_mutex);
      shared_.ranges[memory] = range;
    } else {
      Unmap(range);
    }
    return Reply(status, memory);
  }

  Message Unregister(berth_host_memory* memory) {
    // The entry goes first, since the driver may give its address to another thread at once.
    shared_.ranges_mutex.Lock();
    const auto entry = shared_.ranges.extract(memory);
    shared_.ranges_mutex.Unlock();
    shared_.api->unregister_host_memory(shared_.driver, memory);
    if (entry) Unmap(entry.mapped());
    return Reply(BERTH_OK);
  }

  Message Reset(uint32_t chip, uint32_t level) {
    const berth_status status = shared_.api->reset(shared_.driver, chip, level, &error_);
    const MutexLock lock(shared_.completions_mutex);
    return Reply(status, shared_.completions_sent);
  }

  Message Inject(uint32_t chip, Message& request) {
    const auto kind = request.Take<std::string>();
    return Reply(
        InjectFault(*shared_.api, shared_.driver, chip, kind, request.Take<uint32_t>(), &error_));
  }

  Message CommandTimes(Message& request) {
    auto* plan = request.Take<berth_plan*>();
    const auto part = request.Take<uint32_t>();
    std::vector<uint64_t> times(request.Take<uint32_t>());
    const berth_status status =
        GetCommandTimes(*shared_.api, shared_.driver, plan, part, times, &error_);
    return Reply(status, times);
  }

  static void Forward(void* context, const berth_completion* completion) {
    auto& shared = *static_cast<SharedState*>(context);
    const std::string message = completion->message != nullptr ? completion->message : "";
    berth_completion translated = CopyIn(*completion);
    for (const auto& [proxys, own] : shared.own_chips) {
      if (own == completion->chip) translated.chip = proxys;
    }
    // The proxy may release the job's objects as soon as it hears of this.
    ++shared.fence;
    const MutexLock lock(shared.completions_mutex);
    shared.control.Send(Message::Of(translated, message)).IgnoreError();
    ++shared.completions_sent;
  }

  SharedState& shared_;
  berth_error error_ = {};
  berth_host_range buffer_ = kNoRange;  // For the data of writes and reads.
};

}  // namespace

void ServeConnection(SharedState& shared, const Channel& channel) {
  Session(shared).Serve(channel);
}

}  // namespace berth::worker
