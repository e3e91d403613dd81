// The simulator's table of calls.

#include "base/status.h"
#include "driver_shim/interrupt.h"
#include "driver_shim/thunk.h"
#include "kernels/cpu/instruction_set.h"
#include "simulator/binding.h"
#include "simulator/simulator.h"

namespace berth::sim {
namespace {

template <typename T>
void Release(berth_driver* driver, T* object) {
  DriverAs<Simulator>(driver).Release(object);
}

berth_status Open(const berth_open_args* args, berth_driver** driver, berth_error* error) {
  return CatchExceptions(error, [&]() -> absl::Status {
    if (args == nullptr || driver == nullptr || !BERTH_HAS_MEMBER(berth_open_args, args, context) ||
        args->on_completion == nullptr) {
      return Invalid("open() needs its arguments");
    }
    // Packed weights depend on it, so it is chosen once for the process.
    static const absl::Status kChosen = cpu::UseInstructionSetOfEnvironment();
    BERTH_RETURN_IF_ERROR(kChosen);
    BERTH_ASSIGN_OR_RETURN(const Options options, Options::Parse(*args));
    *driver = reinterpret_cast<berth_driver*>(new Simulator(
        options, [report = args->on_completion, context = args->context](
                     const berth_completion& completion) { report(context, &completion); }));
    return absl::OkStatus();
  });
}

bool Lacks(berth_driver* driver, uint32_t op) {
  return DriverAs<Simulator>(driver).options().lacking_ops.contains(op);
}

int Supports(berth_driver* driver, uint32_t /*chip*/, uint32_t op, uint32_t type) {
  if (!cpu::HasKernel(op) || Lacks(driver, op)) return 0;
  return std::ranges::count(KernelTypesOf(op), type) > 0 ? 1 : 0;
}

berth_status SupportsCommand(berth_driver* driver, uint32_t chip, const berth_command* sent,
                             berth_error* error) {
  return CatchExceptions(error, [&]() -> absl::Status {
    if (driver == nullptr || sent == nullptr) return Invalid("an argument is null");
    if (chip >= DriverAs<Simulator>(driver).options().chip_count())
      return Invalid("there is no chip ", chip);
    const Command command = FromAbi(*sent);
    BERTH_RETURN_IF_ERROR(CheckKnown(command));
    BERTH_RETURN_IF_ERROR(CheckHasKernel(command));
    if (Lacks(driver, command.op))
      return Unimplemented("its spec has lacks=", berth_find_op(command.op)->name);
    return absl::OkStatus();
  });
}

berth_status LoadProgram(berth_driver* driver, uint32_t chip, const berth_program_desc* desc,
                         berth_program** program, berth_error* error) {
  for (uint32_t i = 0; driver != nullptr && desc != nullptr && i < desc->command_count; ++i) {
    if (Lacks(driver, desc->commands[i]->op))
      return SupportsCommand(driver, chip, desc->commands[i], error);
  }
  return kThunk<&Simulator::LoadProgram>(driver, chip, desc, program, error);
}

const void* GetExtension(berth_driver* driver, const char* name) {
  static constexpr berth_mapping_extension kMapping = {
      sizeof(kMapping), kThunk<&Simulator::GetLayout>, kThunk<&Simulator::PackTensor>,
      kThunk<&Simulator::Map>};
  if (name != nullptr && std::string_view(name) == BERTH_MAPPING_EXTENSION) return &kMapping;
  return AllExtensions<Simulator>(driver, name);
}

constexpr berth_driver_api kApi = {
    .struct_size = sizeof(berth_driver_api),
    .abi_major = BERTH_ABI_MAJOR,
    .open = Open,
    .close = [](berth_driver* driver) { delete &DriverAs<Simulator>(driver); },
    .get_driver_info = kThunk<&Simulator::GetDriverInfo>,
    .get_device_info = kThunk<&Simulator::GetDeviceInfo>,
    .get_chip_info = kThunk<&Simulator::GetChipInfo>,
    .supports = Supports,
    .allocate = kThunk<&Simulator::Allocate>,
    .free = [](berth_driver* driver,
               berth_memory* memory) { DriverAs<Simulator>(driver).Free(memory); },
    .write = kThunk<&Simulator::Write>,
    .read = kThunk<&Simulator::Read>,
    .write_tensor = kThunk<&Simulator::WriteTensor>,
    .get_memory_statistics = kThunk<&Simulator::GetMemoryStatistics>,
    .register_host_memory = kThunk<&Simulator::RegisterHostMemory>,
    .unregister_host_memory = Release<berth_host_memory>,
    .measure_tensor = kThunk<&Simulator::MeasureTensor>,
    .measure_program = kThunk<&Simulator::MeasureProgram>,
    .load_program = LoadProgram,
    .unload_program = Release<berth_program>,
    .create_plan = kThunk<&Simulator::CreatePlan>,
    .destroy_plan = Release<berth_plan>,
    .submit = kThunk<&Simulator::Submit>,
    .query_health = kThunk<&Simulator::QueryHealth>,
    .reset = kThunk<&Simulator::Reset>,
    .get_extension = GetExtension,
    .supports_command = SupportsCommand,
};

}  // namespace
}  // namespace berth::sim

const berth_driver_api* berth_get_driver_api() { return &berth::sim::kApi; }
