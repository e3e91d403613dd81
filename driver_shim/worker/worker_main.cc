// berth-worker PLUGIN: runs a driver plugin for the proxy that started it.

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <map>
#include <mutex>

#include "base/posix.h"
#include "base/status.h"
#include "driver_shim/plugin.h"
#include "driver_shim/worker/channel.h"

namespace berth::worker {
namespace {

class Worker {
 public:
  explicit Worker(std::string plugin) : plugin_(std::move(plugin)) {}

  // Until the proxy goes away.
  void Serve() {
    while (true) {
      absl::StatusOr<Message> request = calls_.Receive();
      if (!request.ok() || !calls_.Send(Answer(*request)).ok()) return;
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
    const berth_status status = function(driver_, arguments..., &result, &error_);
    return Reply(status, result);
  }

  template <typename T>
  Message Release(void (*release)(berth_driver*, T*), Message& request) {
    release(driver_, request.Take<T*>());
    return Reply(BERTH_OK);
  }

  Message Answer(Message& request) {
    error_.message[0] = '\0';
    const auto call = request.Take<Call>();
    const auto chip = request.Take<uint32_t>();
    switch (call) {
      case Call::kOpen:
        return Open(request);
      case Call::kClose:
        api_->close(driver_);
        return Reply(BERTH_OK);
      case Call::kAllocate:
        return Fetch<berth_memory*>(nullptr, api_->allocate, chip, request.Take<uint64_t>());
      case Call::kFree:
        return Release(api_->free, request);
      case Call::kWrite:
      case Call::kRead:
      case Call::kWriteTensor:
        return Access(call, request);
      case Call::kGetMemoryStatistics:
        return Fetch(Sized<berth_memory_statistics>(), api_->get_memory_statistics, chip);
      case Call::kRegisterHostMemory:
        return Register(chip, request);
      case Call::kUnregisterHostMemory:
        return Unregister(request.Take<berth_host_memory*>());
      case Call::kMeasureTensor: {
        const auto tensor = request.Take<berth_tensor>();
        return Fetch<uint64_t>(0, api_->measure_tensor, chip, request.Take<uint32_t>(), &tensor);
      }
      case Call::kMeasureProgram:
        return request.Take<ProgramImage>().WithDesc([&](const berth_program_desc& desc) {
          return Fetch(Sized<berth_program_size>(), api_->measure_program, chip, &desc);
        });
      case Call::kLoadProgram:
        return request.Take<ProgramImage>().WithDesc([&](const berth_program_desc& desc) {
          return Fetch<berth_program*>(nullptr, api_->load_program, chip, &desc);
        });
      case Call::kUnloadProgram:
        return Release(api_->unload_program, request);
      case Call::kCreatePlan: {
        const auto parts = request.Take<std::vector<PlanPart>>();
        return Fetch<berth_plan*>(nullptr, [&](berth_driver*, berth_plan** plan, berth_error*) {
          return CreatePlan(*api_, driver_, parts, plan, &error_);
        });
      }
      case Call::kDestroyPlan:
        return Release(api_->destroy_plan, request);
      case Call::kSubmit: {
        const auto job = request.Take<berth_job>();
        return Reply(api_->submit(driver_, &job, &error_));
      }
      case Call::kQueryHealth:
        return Fetch(Sized<berth_chip_health>(), api_->query_health, chip);
      case Call::kReset:
        return Reset(chip, request.Take<uint32_t>());
      case Call::kInjectFault:
        return Inject(chip, request);
    }
    return Reply(BERTH_INTERNAL);
  }

  Message Open(Message& request) {
    const auto api = LoadPlugin(plugin_);
    if (!api.ok()) return Reply(ToAbi(api.status(), &error_));
    api_ = *api;
    const auto words = request.Take<std::vector<std::string>>();
    std::vector<berth_option> options;
    for (size_t i = 0; i + 1 < words.size(); i += 2) {
      options.push_back({words[i].c_str(), words[i + 1].c_str()});
    }
    const auto args = Sized<berth_open_args>({.options = options.data(),
                                              .option_count = static_cast<uint32_t>(options.size()),
                                              .host_threads = request.Take<uint32_t>(),
                                              .on_completion = Forward,
                                              .context = this});
    if (const berth_status status = api_->open(&args, &driver_, &error_)) return Reply(status);
    absl::StatusOr<Inventory> inventory = Inventory::Take(*api_, driver_);
    return inventory.ok() ? Reply(BERTH_OK, *inventory) : Reply(ToAbi(inventory.status(), &error_));
  }

  Message Access(Call call, Message& request) {
    const auto span = request.Take<berth_span>();
    auto data = request.Take<std::string>();
    if (call == Call::kWrite) return Reply(api_->write(driver_, &span, data.data(), &error_));
    if (call == Call::kRead) {
      data.resize(span.size);
      const berth_status status = api_->read(driver_, &span, data.data(), &error_);
      return Reply(status, data);
    }
    auto rows = request.Take<berth_tensor_rows>();
    rows.data = data.data();
    return Reply(api_->write_tensor(driver_, &span, &rows, &error_));
  }

  Message Register(uint32_t chip, Message& request) {
    auto range = Sized<berth_host_range>(
        {.size = request.Take<uint64_t>(), .descriptor = request.descriptor});
    range.address =
        mmap(nullptr, range.size, PROT_READ | PROT_WRITE, MAP_SHARED, range.descriptor, 0);
    berth_host_memory* memory = nullptr;
    const berth_status status =
        range.address == MAP_FAILED
            ? ToAbi(Invalid("the worker cannot map the host memory"), &error_)
            : api_->register_host_memory(driver_, chip, &range, &memory, &error_);
    if (status == BERTH_OK) {
      ranges_[memory] = range;
    } else {
      Unmap(range);
    }
    return Reply(status, memory);
  }

  Message Unregister(berth_host_memory* memory) {
    api_->unregister_host_memory(driver_, memory);
    if (const auto entry = ranges_.extract(memory)) Unmap(entry.mapped());
    return Reply(BERTH_OK);
  }

  static void Unmap(const berth_host_range& range) {
    if (range.address != MAP_FAILED) munmap(range.address, range.size);
    close(range.descriptor);
  }

  Message Reset(uint32_t chip, uint32_t level) {
    const berth_status status = api_->reset(driver_, chip, level, &error_);
    const std::lock_guard lock(completions_mutex_);
    return Reply(status, completions_sent_);
  }

  Message Inject(uint32_t chip, Message& request) {
    const auto kind = request.Take<std::string>();
    return Reply(InjectFault(*api_, driver_, chip, kind, request.Take<uint32_t>(), &error_));
  }

  static void Forward(void* context, const berth_completion* completion) {
    Worker& self = *static_cast<Worker*>(context);
    const std::string message = completion->message != nullptr ? completion->message : "";
    const std::lock_guard lock(self.completions_mutex_);
    self.completions_.Send(Message::Of(CopyIn(*completion), message)).IgnoreError();
    ++self.completions_sent_;
  }

  const std::string plugin_;
  const Channel calls_{kCallDescriptor};
  const Channel completions_{kCompletionDescriptor};
  std::mutex completions_mutex_;
  uint64_t completions_sent_ = 0;  // Guarded by completions_mutex_.
  const berth_driver_api* api_ = nullptr;
  berth_driver* driver_ = nullptr;
  berth_error error_ = {};
  std::map<berth_host_memory*, berth_host_range> ranges_;
};

}  // namespace
}  // namespace berth::worker

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "berth-worker is started by berth, to run a driver in isolation.\n";
    return 2;
  }
  // It dies with the server, even while a driver hangs. But a signal that is meant
  // to drain the server must not end it first.
  berth::DieWithParent();
  (void)std::signal(SIGINT, SIG_IGN);
  (void)std::signal(SIGTERM, SIG_IGN);
  berth::worker::Worker worker(argv[1]);
  worker.Serve();
  _exit(0);  // The driver's threads may still be running.
}
