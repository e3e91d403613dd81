// Bugs in the table of calls, in structs and in memory.

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "tests/conformance/broken/wrapper.h"

namespace berth::broken {
namespace {

// These two are allowed.
BUG(NoOptionalCalls) { api.struct_size = offsetof(berth_driver_api, get_extension); }

BUG(NoOps) {
  api.supports_command = nullptr;
  api.supports = [](auto...) { return 0; };
  RewriteCommands(api, [](Command& command) { command.op = 0; });
}

BUG(WrongVersion) { ++api.abi_major; }

BUG(MissingCall) { api.read = nullptr; }

BUG(HardwareIdChanges) {
  api.get_device_info = [](auto driver, auto device, berth_device_info* info, auto error) {
    static char next = 'a';
    const berth_status status = Sim().get_device_info(driver, device, info, error);
    info->hardware_id[0] = next++;
    return status;
  };
}

BUG(IgnoresStructSize) {
  api.query_health = [](auto driver, auto chip, berth_chip_health* health, auto error) {
    const size_t size = std::exchange(health->struct_size, sizeof(*health));
    const berth_status status = Sim().query_health(driver, chip, health, error);
    health->struct_size = size;
    return status;
  };
}

BUG(DemandsExactStructSize) {
  api.submit = [](auto driver, const berth_job* job, auto error) {
    return job->struct_size == sizeof(*job)
               ? Sim().submit(driver, job, error)
               : ToAbi(absl::InvalidArgumentError("wrong size"), error);
  };
}

BUG(IgnoresExtensionName) {
  api.get_extension = [](auto driver, auto) {
    return Sim().get_extension(driver, BERTH_FAULTS_EXTENSION);
  };
}

BUG(IgnoresOptions) {
  api.open = [](const berth_open_args* args, auto driver, auto error) {
    berth_open_args own = CopyIn(*args);
    own.option_count = 0;
    return Sim().open(&own, driver, error);
  };
}

BUG(ErrorsHaveNoText) {
  api.allocate = [](auto driver, auto chip, auto size, auto memory, auto) {
    berth_error own = {};
    return Sim().allocate(driver, chip, size, memory, &own);
  };
}

BUG(CrashesOnAnUnknownChip) {
  api.query_health = [](auto driver, auto chip, auto health, auto error) {
    const berth_status status = Sim().query_health(driver, chip, health, error);
    if (status != BERTH_OK) (void)std::raise(SIGSEGV);
    return status;
  };
}

BUG(ExitsWhenOutOfMemory) {
  api.allocate = [](auto driver, auto chip, auto size, auto memory, auto error) {
    const berth_status status = Sim().allocate(driver, chip, size, memory, error);
    if (status == BERTH_OUT_OF_MEMORY) _exit(0);
    return status;
  };
}

// As a pool does that does not clear what it hands out again.
BUG(DirtyMemory) {
  api.allocate = [](auto driver, auto chip, uint64_t size, berth_memory** memory, auto error) {
    static uint64_t last_size = 0;
    const berth_status status = Sim().allocate(driver, chip, size, memory, error);
    const berth_span span = {*memory, 0, std::min<uint64_t>(size, 6)};
    return status == BERTH_OK && std::exchange(last_size, size) == size
               ? Sim().write(driver, &span, "secret", error)
               : status;
  };
}

// It clears memory in free(), but not what a reset has made stale.
BUG(ResetLeavesMemoryDirty) {
  static bool is_dirty = false;
  api.free = [](auto driver, berth_memory* memory) {
    const berth_span span = {memory, 0, 1};
    char byte = 0;
    berth_error error = {};
    is_dirty = Sim().read(driver, &span, &byte, &error) == BERTH_ABORTED;
    Sim().free(driver, memory);
  };
  api.allocate = [](auto driver, auto chip, uint64_t size, berth_memory** memory, auto error) {
    const berth_status status = Sim().allocate(driver, chip, size, memory, error);
    const berth_span span = {*memory, 0, 1};
    return status == BERTH_OK && std::exchange(is_dirty, false)
               ? Sim().write(driver, &span, "s", error)
               : status;
  };
}

BUG(CountsWholeKibibytes) {
  api.get_memory_statistics = [](auto driver, auto chip, berth_memory_statistics* statistics,
                                 auto error) {
    const berth_status status = Sim().get_memory_statistics(driver, chip, statistics, error);
    statistics->used_bytes &= ~uint64_t{1023};
    return status;
  };
}

BUG(SizeOverflows) {
  api.allocate = [](auto driver, auto chip, uint64_t size, auto memory, auto error) {
    return Sim().allocate(driver, chip, (size + 127) / 64 * 64, memory, error);
  };
}

BUG(OffsetsHave32Bits) {
  api.write = [](auto driver, const berth_span* to, auto data, auto error) {
    const berth_span own = {to->memory, static_cast<uint32_t>(to->offset), to->size};
    return Sim().write(driver, &own, data, error);
  };
}

BUG(IgnoresBadWrites) {
  api.write = [](auto... arguments) -> berth_status {
    const berth_status status = Sim().write(arguments...);
    return status == BERTH_INVALID_ARGUMENT ? berth_status{BERTH_OK} : status;
  };
}

BUG(ExpectsWholeTensors) {
  api.write_tensor = [](auto driver, auto to, const berth_tensor_rows* rows, auto error) {
    berth_tensor_rows own = CopyIn(*rows);
    own.first_row = 0;
    return Sim().write_tensor(driver, to, &own, error);
  };
}

// It forgets its own padding when it measures a parameter.
BUG(WritesPastAParameter) {
  static constexpr uint64_t kPadding = 128;
  api.measure_tensor = [](auto driver, auto chip, auto space, auto tensor, uint64_t* bytes,
                          auto error) {
    const berth_status status = Sim().measure_tensor(driver, chip, space, tensor, bytes, error);
    *bytes -= kPadding;
    return status;
  };
  api.write_tensor = [](auto driver, const berth_span* to, auto rows, auto error) {
    const berth_span own = {to->memory, to->offset, to->size + kPadding};
    return Sim().write_tensor(driver, &own, rows, error);
  };
  RewritePlans(api, [](PlanPart& part) {
    for (berth_span& span : part.parameters) span.size += kPadding;
  });
}

// Its DMA engine moves one burst too many.
BUG(DownloadsPastTheEnd) {
  RewritePlans(api, [](PlanPart& part) { part.downloads[0].device.size += 64; });
}

BUG(LeaksWithEachProgram) {
  api.load_program = [](auto driver, auto chip, auto desc, auto program, auto error) {
    berth_memory* code = nullptr;
    const berth_status status = Sim().allocate(driver, chip, 256, &code, error);
    return status == BERTH_OK ? Sim().load_program(driver, chip, desc, program, error) : status;
  };
}

}  // namespace
}  // namespace berth::broken
